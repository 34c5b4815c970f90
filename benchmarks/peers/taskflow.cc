// Taskflow's dependent_async: tasks with dependencies, made while the graph runs.
#include <taskflow/taskflow.hpp>

#include <ranges>

#include "tracker.h"

struct Runner {
	tf::Executor executor{size_t(job.threads - 1)};
	Tracker<tf::AsyncTask> tracker;

	void push(long id, const Op& op) {
		auto before = tracker.predecessors(op) | std::views::transform([](tf::AsyncTask* task) -> tf::AsyncTask& { return *task; });
		tracker.enter(op, executor.silent_dependent_async([id] { work(id); }, before.begin(), before.end()));
	}

	void wait() { executor.wait_for_all(); }
};

int main(int argc, char** argv) {
	answer_version(argc, argv, "Taskflow " + dotted(TF_MAJOR_VERSION, TF_MINOR_VERSION, TF_PATCH_VERSION));
	read_job();
	Runner runner;
	drive(runner);
}
