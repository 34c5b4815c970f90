// oneTBB re-running a flow graph. All the job's ops are one graph, which is built and destroyed outside the timing.
// With the argument "lightweight" its nodes have that policy, which oneTBB offers for bodies that are short.
#include <oneapi/tbb/flow_graph.h>
#include <pthread.h>

#include <deque>

#include "tbb.h"

namespace flow = oneapi::tbb::flow;

template <class Node> void build_and_report() {
	flow::graph graph;
	std::deque<Node> nodes;
	std::vector<Node*> roots;
	each_predecessor_list([&](long id, const std::vector<long>& predecessors) {
		// oneTBB ignores the lightweight policy for a body that may throw.
		Node& node = nodes.emplace_back(graph, [id](flow::continue_msg) noexcept { work(id); });
		for (long before : predecessors) flow::make_edge(nodes[before], node);
		if (predecessors.empty()) roots.push_back(&node);
	});
	report([&] {
		for (Node* root : roots) root->try_put({});
		graph.wait_for_all();
	});
}

// A lightweight node runs inside its predecessor's call. So the whole graph runs on the thread that starts it, whose
// stack needs room for every op of a chain.
static int report_lightweight() {
	auto run = [](void*) -> void* {
		on_job_threads(build_and_report<flow::continue_node<flow::continue_msg, flow::lightweight>>);
		return nullptr;
	};
	pthread_attr_t attributes;
	pthread_attr_init(&attributes);
	pthread_attr_setstacksize(&attributes, (8 << 20) + job.count * 1024);
	pthread_t thread;
	if (pthread_create(&thread, &attributes, run, nullptr) != 0) {
		std::cerr << "there is no room for a stack as deep as the job is long\n";
		return 1;
	}
	return pthread_join(thread, nullptr);
}

int main(int argc, char** argv) {
	answer_version(argc, argv, tbb_version());
	read_job();
	refuse_trips();
	if (argc == 2 && std::string(argv[1]) == "lightweight") return report_lightweight();
	on_job_threads(build_and_report<flow::continue_node<flow::continue_msg>>);
}
