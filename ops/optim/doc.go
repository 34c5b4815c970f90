// Package optim has the optimizers SGD with momentum and Adam, as ops and as a kvstore's updater.
//
// Both follow MXNet's formulas. With w a weight, g its gradient and t the number of the step for its key, from 1:
//
//	g' = clip(Rescale g) + WeightDecay w
//	SGD:  m = Momentum m - rate g';  w += m
//	Adam: m = Beta1 m + (1-Beta1) g';  v = Beta2 v + (1-Beta2) g'²
//	      w -= rate sqrt(1-Beta2^t) / (1-Beta1^t) m / (sqrt(v) + Epsilon)
//
// Half-float weights have their state, and their arithmetic, in float32.
package optim
