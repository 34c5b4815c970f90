// What the all-reduce drivers share. Each takes sizes in bytes as arguments, and prints for each the size and the
// microseconds of a call, counted as varflow bench counts them.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <vector>

inline std::vector<float> contribution(int rank, long bytes) { return std::vector<float>(bytes / sizeof(float), rank + 1); }

inline void check(const std::vector<float>& sum, int ranks) {
	for (float x : sum) {
		if (x != ranks * (ranks + 1) / 2) {
			std::fputs("the sum is wrong\n", stderr);
			std::exit(1);
		}
	}
}

template <class Call, class Barrier> double microseconds(long bytes, Call call, Barrier barrier) {
	long n = std::clamp((256L << 20) / bytes, 5L, 10000L);
	for (long i = 0; i < n / 10 + 1; i++) call();
	barrier();
	auto start = std::chrono::steady_clock::now();
	for (long i = 0; i < n; i++) call();
	return std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start).count() / n;
}
