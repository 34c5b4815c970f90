// OpenMP tasks with depend clauses. The pusher is one of the team, and runs ops when it waits or is far ahead.
// GCC links it to libgomp, and Clang to libomp.
#include "driver.h"

struct Runner {
	std::vector<uint64_t> tokens = std::vector<uint64_t>(job.vars);

	void push(long id, const Op& op) {
		[[maybe_unused]] uint64_t* t = tokens.data();
		[[maybe_unused]] const int *r = op.reads.data(), *w = op.writes.data();
		[[maybe_unused]] int reads = op.reads.size(), writes = op.writes.size();
#pragma omp task firstprivate(id) depend(iterator(i = 0 : reads), in : t[r[i]]) depend(iterator(i = 0 : writes), inout : t[w[i]])
		work(id);
	}

	void wait() {
#pragma omp taskwait
	}
};

int main(int argc, char** argv) {
	// Each runtime is released with its compiler, and has no call that gives a version of its own.
#ifdef __clang__
	answer_version(argc, argv, "libomp " + dotted(__clang_major__, __clang_minor__, __clang_patchlevel__));
#else
	answer_version(argc, argv, "libgomp " + dotted(__GNUC__, __GNUC_MINOR__, __GNUC_PATCHLEVEL__));
#endif
	read_job();
	Runner runner;
#pragma omp parallel num_threads(job.threads)
#pragma omp single
	drive(runner);
}
