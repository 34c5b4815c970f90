// MPI_Allreduce of float32, out of place.
#include <mpi.h>

#include "allreduce.h"

int main(int argc, char** argv) {
	int rank, ranks;
	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MPI_Comm_size(MPI_COMM_WORLD, &ranks);
	for (int i = 1; i < argc; i++) {
		long bytes = std::atol(argv[i]);
		std::vector<float> src = contribution(rank, bytes), dst(src.size());
		auto call = [&] { MPI_Allreduce(src.data(), dst.data(), src.size(), MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD); };
		double time = microseconds(bytes, call, [] { MPI_Barrier(MPI_COMM_WORLD); });
		check(dst, ranks);
		MPI_Allreduce(MPI_IN_PLACE, &time, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
		if (rank == 0) std::printf("%ld %f\n", bytes, time);
	}
	MPI_Finalize();
}
