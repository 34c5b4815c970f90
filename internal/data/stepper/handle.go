package stepper

// Handle is what an optim.Optimizer embeds. It adds nothing to that type's public methods.
type Handle struct{ optimizer *Optimizer }

// Holder is an optim.Optimizer, or a user's type that embeds one.
type Holder interface{ held() *Optimizer }

func (h Handle) held() *Optimizer { return h.optimizer }

// Of returns the optimizer inside h.
func Of(h Holder) *Optimizer { return h.held() }
