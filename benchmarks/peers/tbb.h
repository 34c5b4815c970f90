// What oneTBB's two drivers share.
#pragma once

#include <oneapi/tbb/global_control.h>
#include <oneapi/tbb/task_arena.h>
#include <oneapi/tbb/version.h>

#include "tracker.h"

inline std::string tbb_version() { return std::string("oneTBB ") + TBB_runtime_version(); }

// on_job_threads calls run where oneTBB has the job's threads. The caller is one of them, and runs ops when it waits.
// Both the limit and the arena are needed, since each alone stops at one thread for each core.
template <class F> void on_job_threads(F run) {
	using oneapi::tbb::global_control;
	global_control limit(global_control::max_allowed_parallelism, job.threads);
	oneapi::tbb::task_arena(job.threads).execute([&] { run(); });
}
