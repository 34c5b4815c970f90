package compress

// Scheme is a way to compress. The zero value is none.
type Scheme struct {
	Bits      int
	Threshold float32
}

// Size returns the bytes that the codes of so many elements take.
func (s Scheme) Size(elements int) int { return (elements*s.Bits + 31) / 32 * 4 }

// values gives what each code stands for.
func (s Scheme) values() [4]float32 {
	if s.Bits == 1 {
		return [4]float32{-1, 1}
	}
	return [4]float32{0, 0, -s.Threshold, s.Threshold}
}

// Encode adds grad to residual, and takes out of it what the codes that it returns stand for.
func (s Scheme) Encode(residual, grad []float32) []byte {
	codes, values := make([]byte, s.Size(len(grad))), s.values()
	for i, g := range grad {
		x, code := residual[i]+g, byte(0)
		switch {
		case s.Bits == 1 && x > s.Threshold:
			code = 0b1
		case s.Bits == 2 && x >= s.Threshold:
			code = 0b11
		case s.Bits == 2 && x <= -s.Threshold:
			code = 0b10
		}
		residual[i] = x - values[code]
		codes[i*s.Bits/8] |= code << (8 - s.Bits - i*s.Bits%8)
	}
	return codes
}

// AddTo adds to sum what some codes stand for.
func (s Scheme) AddTo(sum []float32, codes []byte) {
	values := s.values()
	for i := range sum {
		sum[i] += values[codes[i*s.Bits/8]>>(8-s.Bits-i*s.Bits%8)&(1<<s.Bits-1)]
	}
}
