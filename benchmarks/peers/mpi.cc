// MPI's collectives on float32, out of place. The first argument names one as varflow bench does, and a size is that of
// the whole buffer. Two more names give the all-reduces of allreduce.h.
#include <mpi.h>

#include <functional>
#include <string>

#include "allreduce.h"
#include "collective.h"

static int rank, ranks;

// Trial is one collective at one size. After a call, element i of got is want(i).
struct Trial {
	Floats src, got;
	std::function<void(Trial&)> call;
	std::function<float(long)> want;
};

static Trial prepare(const std::string& name, long bytes) {
	const MPI_Comm world = MPI_COMM_WORLD;
	const int n = bytes / sizeof(float), part = n / ranks;
	auto mine = [](int length) { return contribution(rank, length * sizeof(float)); };
	auto zeros = [](int length) { return Floats(length); };
	auto sum = [](long) { return total(ranks); };
	auto sender = [=](long i) { return float(i / part + 1); };

	if (name == "barrier") return {{}, {}, [=](Trial&) { MPI_Barrier(world); }, nullptr};
	if (name == "allreduce") {
		return {mine(n), zeros(n), [=](Trial& t) { MPI_Allreduce(t.src.data(), t.got.data(), n, MPI_FLOAT, MPI_SUM, world); }, sum};
	}
	if (name == "allreduce-in-pieces") {
		return {mine(n), zeros(n), [](Trial& t) { allreduce_in_pieces(t.src, t.got, ranks); }, sum};
	}
	if (name == "allreduce-over-sends") {
		return {mine(n), zeros(n), [allreduce = AllreduceOverSends(rank, ranks)](Trial& t) mutable { allreduce(t.src, t.got); }, sum};
	}
	if (name == "broadcast") {
		return {{}, mine(n), [=](Trial& t) { MPI_Bcast(t.got.data(), n, MPI_FLOAT, 0, world); }, [](long) { return 1.0f; }};
	}
	if (name == "reducescatter") {
		auto call = [=](Trial& t) { MPI_Reduce_scatter_block(t.src.data(), t.got.data(), part, MPI_FLOAT, MPI_SUM, world); };
		return {mine(part * ranks), zeros(part), call, sum};
	}
	if (name == "allgather") {
		auto call = [=](Trial& t) { MPI_Allgather(t.src.data(), part, MPI_FLOAT, t.got.data(), part, MPI_FLOAT, world); };
		return {mine(part), zeros(part * ranks), call, sender};
	}
	if (name == "alltoall") {
		auto call = [=](Trial& t) { MPI_Alltoall(t.src.data(), part, MPI_FLOAT, t.got.data(), part, MPI_FLOAT, world); };
		return {mine(part * ranks), zeros(part * ranks), call, sender};
	}
	if (name == "sendrecv") {
		const int next = (rank + 1) % ranks, previous = (rank + ranks - 1) % ranks;
		auto call = [=](Trial& t) {
			MPI_Sendrecv(t.src.data(), n, MPI_FLOAT, next, 0, t.got.data(), n, MPI_FLOAT, previous, 0, world, MPI_STATUS_IGNORE);
		};
		return {mine(n), zeros(n), call, [=](long) { return float(previous + 1); }};
	}
	std::fprintf(stderr, "%s is not a collective\n", name.c_str());
	std::exit(2);
}

static std::string version() {
#ifdef OPEN_MPI
	return "Open MPI " + dotted(OMPI_MAJOR_VERSION, OMPI_MINOR_VERSION, OMPI_RELEASE_VERSION);
#else
	return "MPICH " MPICH_VERSION;
#endif
}

int main(int argc, char** argv) {
	answer_version(argc, argv, version());
	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MPI_Comm_size(MPI_COMM_WORLD, &ranks);
	for (int i = 2; i < argc; i++) {
		long bytes = std::atol(argv[i]);
		Trial trial = prepare(argv[1], bytes);
		double time = microseconds(bytes, [&] { trial.call(trial); }, [] { MPI_Barrier(MPI_COMM_WORLD); });
		check(trial.got, trial.want);
		MPI_Allreduce(MPI_IN_PLACE, &time, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
		if (rank == 0) std::printf("%ld %f\n", bytes, time);
	}
	MPI_Finalize();
}
