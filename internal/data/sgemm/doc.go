// Package sgemm multiplies float32 matrices, in assembly on amd64 with AVX2 and FMA or with AVX-512.
//
// [Gemm] stands in for gonum's blas32.Gemm. It calls that instead on any other processor, in a build with the purego
// tag, and whenever the program has given gonum another BLAS with blas32.Use.
//
// # Tiles, strips and blocks
//
// A core can multiply much faster than it can load, so a fast product is one that uses each loaded number many times.
// The scheme is that of GotoBLAS and BLIS, with a unit of work for each level of memory. In c = a b, the depth is the
// dimension that is summed over.
//
//		       depth                   columns
//		  +-----+-------+       +--+--+--+--------+       +--+--+--+--------+
//		  |strip|       |       |  block |        |       |tile  ->|        |
//		  +-----+       |   x   +--+--+--+        |   =   +--+--+--+        |
//		  |  |  |   a   |       |               b |       |               c |
//		  +--v--+-------+       +-----------------+       +-----------------+
//
//	  - A tile of c is 6 rows by 16 columns with AVX2, or by 64 with AVX-512, and lives in registers. For each step of
//	    the depth, the kernel loads a row of b and 6 elements of a, and adds all their products to the tile.
//	  - A strip of a is 6 rows, at most 512 deep, and stays in the L1 cache. One call of the kernel computes a whole row
//	    of tiles from it. That takes some 20 µs at most, which matters because the runtime cannot preempt assembly.
//	  - A block of b is at most 512 KiB, and stays in the L2 cache while every strip of a passes by.
//
// Tiles at the bottom edge have loops of their own with fewer rows, and those at the right edge mask their last
// vector, so nothing outside a matrix is read or written.
//
// # Packing
//
// To pack a block is to copy it in the order in which the kernel will read it, as one panel for each column of tiles.
// That turns strides, which defeat caches, into one run of memory, and it undoes a transpose. But the kernel takes any
// strides, so an operand is packed only where the copy pays, and small products skip it. The buffers have one size,
// about 620 KiB for each goroutine at work, and come from a pool.
//
// Products with a side of only a few elements have nothing to use again, and run at the speed of memory. They are
// computed as inner products if both operands are stored along the depth, and otherwise in shallow, wide blocks.
//
// # Workers
//
// A large product is cut into rectangles of c, which package fanout hands to the op's workers. The depth is never
// divided among them, so they share nothing that they write. Only this allocates, a few small objects for a product.
//
// # Rounding
//
// The depth is cut into blocks by the shapes, strides and transposes alone. Within a block, an element is one chain of
// fused multiply-adds in the order of the depth, or 32 such chains for an inner product. The block's sum is multiplied
// by alpha and added to c, which the first block multiplies by beta. So the bits of the result are the same with
// either kernel, with any number of workers, and at any address. They are not those of gonum, which does not fuse.
//
// As BLAS specifies, c is not read if beta is 0, and a and b are not read if alpha is 0. Otherwise every term counts:
// a zero in a times an infinity in b gives NaN, where gonum mostly skips the term.
package sgemm
