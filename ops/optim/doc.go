// Package optim has the optimizers SGD with momentum, Adam and AdamW, and makes one from a rule of your own. Each is
// an op, and a kvstore's updater.
//
// SGD and Adam have MXNet's formulas, not PyTorch's: the rate is inside SGD's momentum, and Adam adds Epsilon before it
// corrects the bias of v. AdamW has PyTorch's. With w a weight, t the number of the step for its key, from 1, and
// g = clip(Rescale gradient):
//
//	SGD:   g += WeightDecay w
//	       m = Momentum m - rate g;  w += m
//
//	Adam:  g += WeightDecay w
//	       m = Beta1 m + (1-Beta1) g;  v = Beta2 v + (1-Beta2) g²
//	       w -= rate sqrt(1-Beta2^t) / (1-Beta1^t) m / (sqrt(v) + Epsilon)
//
//	AdamW: w -= rate WeightDecay w
//	       m = Beta1 m + (1-Beta1) g;  v = Beta2 v + (1-Beta2) g²
//	       w -= rate m / (1-Beta1^t) / (sqrt(v / (1-Beta2^t)) + Epsilon)
//
// Half-float weights have their state, and their arithmetic, in float32. The formulas and the schedules give the same
// bits on every processor.
//
// Weights and gradients may each be on the host or on a device, with the same bits. The arithmetic and the state are
// always on the host, so a step copies a device's gradient out, and its weights out and back.
package optim
