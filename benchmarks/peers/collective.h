// What the collectives' drivers share. Each takes sizes in bytes as arguments, and prints for each the size and the
// microseconds of a call, counted as varflow bench counts them.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstdlib>

#include "floats.h"
#include "version.h"

inline Floats contribution(int rank, long bytes) { return Floats(bytes / sizeof(float), rank + 1); }

// total is the sum of all ranks' contributions.
inline float total(int ranks) { return ranks * (ranks + 1) / 2; }

template <class Want> void check(const Floats& got, Want want) {
	for (size_t i = 0; i < got.size(); i++) {
		if (got[i] != want(i)) {
			std::fputs("the result is wrong\n", stderr);
			std::exit(1);
		}
	}
}

template <class Call, class Barrier> double microseconds(long bytes, Call call, Barrier barrier, long most_calls = 100000) {
	long n = std::clamp((256L << 20) / std::max(bytes, 1L), 5L, most_calls);
	for (long i = 0; i < n / 10 + 1; i++) call();
	barrier();
	auto start = std::chrono::steady_clock::now();
	for (long i = 0; i < n; i++) call();
	return std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start).count() / n;
}
