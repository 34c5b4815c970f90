// What the schedulers' drivers share. Each defines a class with push and wait, and passes it to drive, or passes a whole run
// to report.
//
// Standard input holds: threads in all, the pusher's included; ops to run; length of an op in ns; check (0 or 1); trip
// (0 or 1); variables; and the number of distinct ops. Then come each op's reads and its writes, each as a count and that
// many variables. Standard output gets the ns per op, or with check the sum of all that the ops saw, and then the number
// of threads that the process really has.
// ../internal/grain is the Go side of spin and mix.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <filesystem>
#include <iostream>
#include <numeric>
#include <vector>

#include "version.h"

struct Op {
	std::vector<int> reads, writes;
};

struct Job {
	int threads, vars;
	long count, length, steps = 0;
	bool check, trip;
	std::vector<Op> ops;
	std::vector<uint64_t> values, seen;

	const Op& op(long id) const { return ops[id % ops.size()]; }
};

inline Job job;

[[gnu::noinline]] inline void spin(long n) {
	uint64_t x = n;
	for (long i = 0; i < n; i++) x = (x ^ x >> 29) * 0x9e3779b97f4a7c15;
	asm volatile("" : : "r"(x));
}

inline void mix(long id) {
	const Op& op = job.op(id);
	uint64_t h = id + 1;
	for (int v : op.reads) h = h * 31 + job.values[v];
	for (int v : op.writes) h = h * 31 + job.values[v];
	h = (h ^ h >> 29) * 0x9e3779b97f4a7c15;
	for (int v : op.writes) job.values[v] = h;
	job.seen[id] = h;
}

// work is the body of op number id.
inline void work(long id) {
	if (job.check) mix(id);
	if (job.steps) spin(job.steps);
}

template <class F> double nanoseconds(F f) {
	auto start = std::chrono::steady_clock::now();
	f();
	return std::chrono::duration<double, std::nano>(std::chrono::steady_clock::now() - start).count();
}

inline void read_job() {
	size_t distinct = 0;
	std::cin >> job.threads >> job.count >> job.length >> job.check >> job.trip >> job.vars >> distinct;
	job.ops.resize(distinct);
	for (Op& op : job.ops) {
		for (auto* list : {&op.reads, &op.writes}) {
			size_t n = 0;
			std::cin >> n;
			list->resize(n);
			for (int& v : *list) std::cin >> v;
		}
	}
	if (!std::cin || distinct == 0) {
		std::cerr << "the job on standard input is malformed\n";
		std::exit(2);
	}
	job.values.resize(job.vars);
	job.seen.resize(job.check ? job.count : 0);

	const long steps = 1 << 18;
	double best = 1e18;
	for (int i = 0; i < 10; i++) best = std::min(best, nanoseconds([&] { spin(steps); }));
	job.steps = job.length * steps / best;
}

// threads_alive is 0 on a system that does not list them.
inline long threads_alive() {
	std::error_code missing;
	return std::distance(std::filesystem::directory_iterator("/proc/self/task", missing), {});
}

// report calls run, which runs the whole job, twice, and reports the second time.
template <class F> void report(F run) {
	double elapsed = 0;
	for (int i = 0; i < 2; i++) {
		std::fill(job.values.begin(), job.values.end(), 0);
		std::fill(job.seen.begin(), job.seen.end(), 0);
		elapsed = nanoseconds(run);
	}
	if (job.check) {
		std::cout << std::accumulate(job.seen.begin(), job.seen.end(), uint64_t{0});
	} else {
		std::cout << elapsed / job.count;
	}
	std::cout << " " << threads_alive() << "\n";
}

// drive reports on a runner that is pushed the job's ops one by one.
template <class Runner> void drive(Runner& runner) {
	report([&] {
		size_t next = 0;
		for (long id = 0; id < job.count; id++) {
			runner.push(id, job.ops[next]);
			if (++next == job.ops.size()) next = 0;
			if (job.trip) runner.wait();
		}
		runner.wait();
	});
}
