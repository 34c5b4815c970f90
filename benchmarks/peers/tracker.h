// Most peers take dependencies between tasks, where a job has reads and writes of variables. This file converts them.
#pragma once

#include <algorithm>
#include <optional>
#include <vector>

#include "driver.h"

// Tracker remembers each variable's last writer, and its readers since then.
template <class Task> class Tracker {
public:
	// predecessors returns the tasks that op must follow. They stay valid until the next call of enter. They are pointers
	// because a copy of a Task may cost two atomic operations, which the peer would be blamed for.
	const std::vector<Task*>& predecessors(const Op& op) {
		before.clear();
		for (int v : op.reads) {
			if (writers[v]) before.push_back(&*writers[v]);
		}
		for (int v : op.writes) {
			// The readers follow the writer already.
			if (readers[v].empty() && writers[v]) before.push_back(&*writers[v]);
			for (Task& reader : readers[v]) before.push_back(&reader);
		}
		return before;
	}

	void enter(const Op& op, const Task& task) {
		for (int v : op.reads) readers[v].push_back(task);
		for (int v : op.writes) {
			writers[v] = task;
			readers[v].clear();
		}
	}

	// forget drops all tasks, and keeps the memory.
	void forget() {
		for (auto& writer : writers) writer.reset();
		for (auto& list : readers) list.clear();
	}

private:
	std::vector<std::optional<Task>> writers = std::vector<std::optional<Task>>(job.vars);
	std::vector<std::vector<Task>> readers{size_t(job.vars)};
	std::vector<Task*> before;
};

// each_predecessor_list calls add with the number of each op of the job in turn, and those of the ops that it follows.
// An op may come up through several variables. It is listed once, since a built graph pays for each edge on every run.
template <class Add> void each_predecessor_list(Add add) {
	Tracker<long> tracker;
	std::vector<long> distinct;
	for (long id = 0; id < job.count; id++) {
		distinct.clear();
		for (long* before : tracker.predecessors(job.op(id))) {
			if (std::find(distinct.begin(), distinct.end(), *before) == distinct.end()) distinct.push_back(*before);
		}
		add(id, distinct);
		tracker.enter(job.op(id), id);
	}
}

// refuse_trips ends a driver of built graphs if the job waits after each op.
inline void refuse_trips() {
	if (job.trip) {
		std::cerr << "a built graph cannot wait after each op\n";
		std::exit(2);
	}
}
