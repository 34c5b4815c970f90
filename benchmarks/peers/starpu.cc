// StarPU tasks on handles that hold no data, with the scheduler that STARPU_SCHED names.
#include <starpu.h>

#include "driver.h"

struct Runner {
	starpu_codelet codelet;
	std::vector<starpu_data_handle_t> handles{size_t(job.vars)};

	Runner() {
		starpu_codelet_init(&codelet);
		codelet.cpu_funcs[0] = [](void**, void* id) { work(reinterpret_cast<long>(id)); };
		codelet.nbuffers = STARPU_VARIABLE_NBUFFERS;
		for (auto& handle : handles) starpu_void_data_register(&handle);
	}

	~Runner() {
		for (auto handle : handles) starpu_data_unregister(handle);
	}

	void push(long id, const Op& op) {
		starpu_task* task = starpu_task_create();
		task->cl = &codelet;
		task->cl_arg = reinterpret_cast<void*>(id);
		auto add = [&](int v, starpu_data_access_mode mode) {
			task->handles[task->nbuffers] = handles[v];
			task->modes[task->nbuffers++] = mode;
		};
		for (int v : op.reads) add(v, STARPU_R);
		for (int v : op.writes) add(v, STARPU_RW);
		if (starpu_task_submit(task) != 0) std::abort();
	}

	void wait() { starpu_task_wait_for_all(); }
};

int main(int argc, char** argv) {
	int major = 0, minor = 0, release = 0;
	starpu_get_version(&major, &minor, &release);
	answer_version(argc, argv, "StarPU " + dotted(major, minor, release));
	read_job();
	starpu_conf conf;
	starpu_conf_init(&conf);
	conf.ncpus = job.threads - 1;
	conf.ncuda = conf.nopencl = 0;
	if (starpu_init(&conf) != 0) return 1;
	{
		Runner runner;
		drive(runner);
	}
	starpu_shutdown();
}
