// OpenMP tasks with depend clauses. The pushing thread is one of the workers.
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

int main() {
	read_job();
	Runner runner;
#pragma omp parallel num_threads(job.workers)
#pragma omp single
	drive(runner);
}
