// Taskflow's dependent_async: tasks with dependencies, made while the graph runs.
#include <taskflow/taskflow.hpp>

#include "driver.h"

struct Runner {
	tf::Executor executor{size_t(job.workers)};
	Tracker<tf::AsyncTask> tracker;

	void push(long id, const Op& op) {
		tracker.predecessors(op);
		tracker.enter(op, executor.silent_dependent_async([id] { work(id); }, tracker.before.begin(), tracker.before.end()));
	}

	void wait() { executor.wait_for_all(); }
};

int main() {
	read_job();
	Runner runner;
	drive(runner);
}
