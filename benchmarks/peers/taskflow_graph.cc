// Taskflow re-running a built graph. All the job's ops are one tf::Taskflow, which is built outside the timing.
#include <taskflow/taskflow.hpp>

#include "driver.h"

void build(tf::Taskflow& graph) {
	Tracker<tf::Task> tracker;
	for (long id = 0; id < job.count; id++) {
		tf::Task task = graph.emplace([id] { work(id); });
		tracker.predecessors(job.op(id));
		// A predecessor may come up through several variables, and Taskflow would pay for each such edge on every run.
		auto& before = tracker.before;
		for (auto it = before.begin(); it != before.end(); ++it) {
			if (std::find(before.begin(), it, *it) == it) it->precede(task);
		}
		tracker.enter(job.op(id), task);
	}
}

int main() {
	read_job();
	if (job.trip) {
		std::cerr << "a built graph cannot wait after each op\n";
		return 2;
	}
	tf::Taskflow graph;
	build(graph);
	tf::Executor executor(job.workers);
	report([&] { executor.run(graph).wait(); });
}
