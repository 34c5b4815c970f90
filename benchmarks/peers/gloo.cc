// Gloo's halving-doubling all-reduce of float32, in place, between two threads over TCP on loopback.
#include <gloo/allreduce_halving_doubling.h>
#include <gloo/config.h>
#include <gloo/rendezvous/context.h>
#include <gloo/rendezvous/hash_store.h>
#include <gloo/transport/tcp/device.h>

#include <barrier>
#include <thread>

#include "collective.h"

int main(int argc, char** argv) {
	answer_version(argc, argv, "Gloo " + dotted(GLOO_VERSION_MAJOR, GLOO_VERSION_MINOR, GLOO_VERSION_PATCH));
	const int ranks = 2;
	// Its shortest call takes about 100 µs, so fewer calls make a run that is long enough.
	const long most_calls = 5000;
	gloo::rendezvous::HashStore store;
	std::barrier together(ranks);
	auto run = [&](int rank) {
		auto device = gloo::transport::tcp::CreateDevice("127.0.0.1");
		auto context = std::make_shared<gloo::rendezvous::Context>(rank, ranks);
		context->connectFullMesh(store, device);
		for (int i = 1; i < argc; i++) {
			long bytes = std::atol(argv[i]);
			Floats data = contribution(rank, bytes);
			gloo::AllreduceHalvingDoubling<float> allreduce(context, {data.data()}, data.size());
			allreduce.run();
			check(data, [&](size_t) { return total(ranks); });
			double time = microseconds(bytes, [&] { allreduce.run(); }, [&] { together.arrive_and_wait(); }, most_calls);
			if (rank == 0) std::printf("%ld %f\n", bytes, time);
			together.arrive_and_wait();
		}
	};
	std::jthread other(run, 1);
	run(0);
}
