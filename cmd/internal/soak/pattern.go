package main

import (
	"fmt"
	"slices"
)

// A tensor repeats a pattern, so the oracle can follow every rank's tensors at little cost. Both its sides are odd
// primes, so that data in the wrong place shows.
type pattern [patternRows * rowLength]float32

const patternRows, rowLength = 13, 3

func (p *pattern) row(i int) []float32 { return p[i*rowLength : (i+1)*rowLength] }

func (p pattern) with(q pattern, combine func(a, b float32) float32) pattern {
	combineInto(p[:], q[:], combine)
	return p
}

func (p pattern) mapped(f func(float32) float32) pattern {
	for i := range p {
		p[i] = f(p[i])
	}
	return p
}

func combineInto(dst, src []float32, combine func(a, b float32) float32) {
	for i, x := range src {
		dst[i] = combine(dst[i], x)
	}
}

func add(a, b float32) float32 { return a + b }

func subtract(a, b float32) float32 { return a - b }

func larger(a, b float32) float32 { return max(a, b) }

// blend depends on the order of its uses. The conversion keeps a compiler from fusing.
func blend(old, x float32) float32 { return float32(old/2) + x }

// rotate adds 256ths, modulo 1. It is exact, so the order of its uses does not matter, and it leaves old as it is if x is 0.
func rotate(old, x float32) float32 { return float32((int64(old*256)+int64(x*256))&255) / 256 }

func (p *pattern) fill(data []float32) {
	for n := copy(data, p[:]); n < len(data); n *= 2 {
		copy(data[n:], data[:n])
	}
}

func (p *pattern) check(data []float32) error {
	for from := 0; from < len(data); from += len(p) {
		if got := data[from:min(from+len(p), len(data))]; !slices.Equal(got, p[:len(got)]) {
			return fmt.Errorf("wrong value: the elements from %d of %d are %v, not %v", from, len(data), got, p[:len(got)])
		}
	}
	return nil
}

// stretch is a part of a tensor that repeats one pattern from its start.
type stretch struct {
	Pattern  pattern
	Elements int
}

func checkStretches(data []float32, want []stretch) error {
	for _, s := range want {
		if len(data) < s.Elements {
			return fmt.Errorf("wrong value: %d elements are left for a stretch of %d", len(data), s.Elements)
		}
		if err := s.Pattern.check(data[:s.Elements]); err != nil {
			return err
		}
		data = data[s.Elements:]
	}
	if len(data) > 0 {
		return fmt.Errorf("wrong value: %d elements too many", len(data))
	}
	return nil
}
