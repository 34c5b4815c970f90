// OpenBLAS's float32 product of 512 cubed, on one thread. ../step is its twin.
#include <cblas.h>

#include <chrono>
#include <cstdio>

#include "floats.h"
#include "version.h"

int main(int argc, char** argv) {
	// This names the kernels too, which OpenBLAS picks for the processor when it loads.
	answer_version(argc, argv, openblas_get_config());
	const int n = 512, runs = 50;
	openblas_set_num_threads(1);
	Floats a(n * n, 1), b(n * n, 1), product(n * n);
	std::chrono::steady_clock::time_point start;
	for (int run = -runs / 5; run < runs; run++) {
		if (run == 0) start = std::chrono::steady_clock::now();
		cblas_sgemm(CblasRowMajor, CblasNoTrans, CblasNoTrans, n, n, n, 1, a.data(), n, b.data(), n, 0, product.data(), n);
	}
	std::chrono::duration<double, std::micro> elapsed = std::chrono::steady_clock::now() - start;
	std::printf("product %f\n", elapsed.count() / runs);
	return product.back() != n;
}
