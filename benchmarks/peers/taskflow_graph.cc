// Taskflow re-running a built graph. All the job's ops are one tf::Taskflow, which is built outside the timing.
#include <taskflow/taskflow.hpp>

#include "tracker.h"

int main(int argc, char** argv) {
	answer_version(argc, argv, "Taskflow " + dotted(TF_MAJOR_VERSION, TF_MINOR_VERSION, TF_PATCH_VERSION));
	read_job();
	refuse_trips();
	tf::Taskflow graph;
	std::vector<tf::Task> tasks;
	each_predecessor_list([&](long id, const std::vector<long>& predecessors) {
		tasks.push_back(graph.emplace([id] { work(id); }));
		for (long before : predecessors) tasks[before].precede(tasks[id]);
	});
	tf::Executor executor(job.threads - 1);
	report([&] { executor.run(graph).wait(); });
}
