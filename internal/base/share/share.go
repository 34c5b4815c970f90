package share

// Of returns the things that a rank gets, from from up to to, when n are divided over ranks in rank order. The shares are
// equal, with one more for each of the first ranks if n does not divide.
func Of(n, rank, ranks int) (from, to int) {
	each, extra := n/ranks, n%ranks
	return rank*each + min(rank, extra), (rank+1)*each + min(rank+1, extra)
}
