// oneTBB's task_group, with ops that start while later ones are still being pushed. A flow graph cannot do that, since a
// node cannot follow one that has already run, so it is timed as a built graph in tbb_graph.cc.
//
// A task_group knows no dependencies. So each op counts its predecessors down, and the one that ends last starts it.
#include <oneapi/tbb/task_group.h>

#include <atomic>

#include "tbb.h"

struct Node;

// Edge is a link in a node's list of successors.
struct Edge {
	Node* to;
	Edge* next;
};

// A node that has run has this in place of its list, so that the pusher adds no more to it.
static Edge ended;

// Neighbouring nodes run on different cores, so each has a cache line to itself.
struct alignas(64) Node {
	std::atomic<Edge*> successors;
	std::atomic<int> blockers;
};

class Runner {
public:
	void push(long id, const Op& op) {
		if (id == 0) {
			// A second run uses the memory of the first.
			tracker.forget();
			edges_used = 0;
		}
		Node& node = nodes[id];
		const auto& predecessors = tracker.predecessors(op);
		// The pusher holds one count itself, so that the op cannot start before it has all its edges.
		node.successors.store(nullptr, std::memory_order_relaxed);
		node.blockers.store(predecessors.size() + 1, std::memory_order_relaxed);
		int released = 1;
		for (Node** before : predecessors) {
			if (!link(**before, node)) released++;
		}
		tracker.enter(op, &node);
		if (node.blockers.fetch_sub(released, std::memory_order_acq_rel) == released) start(&node);
	}

	void wait() { group.wait(); }

private:
	// most_edges is a bound: a read follows one writer and precedes another, and a write follows one writer.
	static size_t most_edges() {
		size_t n = 0;
		for (long id = 0; id < job.count; id++) n += 2 * job.op(id).reads.size() + job.op(id).writes.size();
		return n;
	}

	// link is false if from has run already.
	bool link(Node& from, Node& to) {
		Edge* head = from.successors.load(std::memory_order_acquire);
		if (head == &ended) return false;
		Edge& edge = edges[edges_used++] = {&to, head};
		// Only the pusher adds to a list, so the head can have changed only to ended.
		return from.successors.compare_exchange_strong(head, &edge, std::memory_order_acq_rel);
	}

	void start(Node* first) {
		group.run([this, first] {
			for (Node* node = first; node != nullptr;) node = run(*node);
		});
	}

	// run returns one of the ops that it has made ready, which this thread goes on with, and starts the others.
	Node* run(Node& node) {
		work(&node - nodes.data());
		Node* kept = nullptr;
		for (Edge* edge = node.successors.exchange(&ended, std::memory_order_acq_rel); edge != nullptr; edge = edge->next) {
			if (edge->to->blockers.fetch_sub(1, std::memory_order_acq_rel) != 1) continue;
			if (kept != nullptr) start(kept);
			kept = edge->to;
		}
		return kept;
	}

	std::vector<Node> nodes{size_t(job.count)};
	oneapi::tbb::task_group group;
	// The rest is the pusher's, and lies apart from what the workers read.
	alignas(64) std::vector<Edge> edges{most_edges()};
	size_t edges_used = 0;
	Tracker<Node*> tracker;
};

int main(int argc, char** argv) {
	answer_version(argc, argv, tbb_version());
	read_job();
	on_job_threads([] {
		Runner runner;
		drive(runner);
	});
}
