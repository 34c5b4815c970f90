// The two ways in which varflow's back end for MPI runs a long all-reduce, written in C++. Either can be faster than one
// MPI_Allreduce of the whole buffer. Beside these, varflow's time shows what its layer costs and not what its method gains.
#pragma once

#include <mpi.h>

#include <algorithm>
#include <span>
#include <vector>

#include "collective.h"

// allreduce_in_pieces calls MPI_Allreduce for 1 MiB a rank at a time, as ../../collective/mpi/native.go does across hosts.
inline void allreduce_in_pieces(const Floats& src, Floats& dst, int ranks) {
	const size_t step = (1 << 20) / sizeof(float) * ranks;
	for (size_t from = 0; from < src.size(); from += step) {
		MPI_Allreduce(&src[from], &dst[from], std::min(step, src.size() - from), MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
	}
}

// AllreduceOverSends is allReduceLarge of ../../collective/reduce.go, which runs on one host. Each rank owns a part of the
// buffer. In each round it receives one piece of its part from every other rank and adds them while they are in the cache,
// and the sums of the round before go to everyone.
class AllreduceOverSends {
public:
	AllreduceOverSends(int rank, int ranks) : rank(rank), ranks(ranks), scratch(piece_floats * ranks) {}

	void operator()(Floats& src, Floats& dst) {
		const long longest_part = (src.size() + ranks - 1) / ranks;
		for (long round = 0; (round - 1) * piece_floats < longest_part; round++) {
			std::span<float> sum = piece(dst, rank, round);
			for (int other = 0; other < ranks; other++) {
				if (other == rank) continue;
				send(piece(src, other, round), other);
				send(piece(dst, rank, round - 1), other);
				receive({&scratch[other * piece_floats], sum.size()}, other);
				receive(piece(dst, other, round - 1), other);
			}
			MPI_Waitall(requests.size(), requests.data(), MPI_STATUSES_IGNORE);
			requests.clear();

			const float* so_far = piece(src, rank, round).data();
			for (int other = 0; other < ranks; other++) {
				if (other == rank) continue;
				const float* theirs = &scratch[other * piece_floats];
				for (size_t i = 0; i < sum.size(); i++) sum[i] = so_far[i] + theirs[i];
				so_far = sum.data();
			}
		}
	}

private:
	static constexpr long piece_floats = (256 << 10) / sizeof(float);

	// piece is empty before the first round, and past the end of the owner's part.
	std::span<float> piece(Floats& buffer, int owner, long round) const {
		const long begin = buffer.size() * owner / ranks, end = buffer.size() * (owner + 1) / ranks;
		auto at = [&](long r) { return buffer.data() + std::clamp(begin + r * piece_floats, begin, end); };
		return {at(round), at(round + 1)};
	}

	void send(std::span<float> data, int to) {
		if (!data.empty()) MPI_Isend(data.data(), data.size(), MPI_FLOAT, to, 0, MPI_COMM_WORLD, &requests.emplace_back());
	}

	void receive(std::span<float> data, int from) {
		if (!data.empty()) MPI_Irecv(data.data(), data.size(), MPI_FLOAT, from, 0, MPI_COMM_WORLD, &requests.emplace_back());
	}

	int rank, ranks;
	Floats scratch;
	std::vector<MPI_Request> requests;
};
