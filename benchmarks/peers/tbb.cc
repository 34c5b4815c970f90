// oneTBB's flow graph. A node cannot follow one that has already run, so each wait starts the graph that the pushes
// have built, and then takes it down. The waiting thread is one of the workers.
#include <oneapi/tbb/flow_graph.h>
#include <oneapi/tbb/global_control.h>

#include <deque>

#include "driver.h"

namespace flow = oneapi::tbb::flow;
using Node = flow::continue_node<flow::continue_msg>;

struct Runner {
	flow::graph graph;
	std::deque<Node> nodes;
	std::vector<Node*> roots;
	Tracker<Node*> tracker;

	void push(long id, const Op& op) {
		Node& node = nodes.emplace_back(graph, [id](flow::continue_msg) { work(id); });
		tracker.predecessors(op);
		for (Node* before : tracker.before) flow::make_edge(*before, node);
		if (tracker.before.empty()) roots.push_back(&node);
		tracker.enter(op, &node);
	}

	void wait() {
		for (Node* root : roots) root->try_put({});
		graph.wait_for_all();
		roots.clear();
		nodes.clear();
		tracker.written.assign(job.vars, false);
		for (auto& readers : tracker.readers) readers.clear();
	}
};

int main() {
	read_job();
	oneapi::tbb::global_control limit(oneapi::tbb::global_control::max_allowed_parallelism, job.workers);
	Runner runner;
	drive(runner);
}
