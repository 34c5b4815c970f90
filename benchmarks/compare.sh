#!/usr/bin/env bash
# Builds the drivers of the peers that are installed, runs all sides in turn, and writes tables and a chart to
# benchmarks/out. Arguments go to ./compare: try -h.
set -euo pipefail
cd "$(dirname "$0")"
drivers=out/drivers
rm -rf "$drivers" out/engine.csv
mkdir -p "$drivers"

printf '| driver | library | compiler | flags |\n|---|---|---|---|\n' >out/peers.md

# describe NAME LIBRARY COMPILER FLAGS adds a row to the table of peers.
describe() { echo "| $1 | $2 | $3 | $4 |" >>out/peers.md; }

# build NAME REMEDY COMPILER ARGUMENTS... adds the common flags and the output file to the command.
build() {
	local name=$1 remedy=$2 compiler=$3 word flags=()
	shift 3
	if ! "$compiler" "${common[@]}" "$@" -o "$drivers/$name" 2>"$drivers/$name.log"; then
		echo "$name is left out: $remedy. The compiler's words are in benchmarks/$drivers/$name.log." >&2
		return
	fi
	# Paths are left out, since they say nothing about the code that was made.
	for word in "$@"; do
		[[ $word == */* ]] || flags+=("$word")
	done
	describe "$name" "$("$drivers/$name" --version)" "$(compiler_version "$compiler")" "${flags[*]:+\`${flags[*]}\`}"
}

# compiler_version COMPILER asks the preprocessor, which also sees through MPI's wrappers.
compiler_version() {
	"$1" -E -P -x c++ - <<-'END' | xargs | sed -E 's/ ([0-9]+) ([0-9]+)$/.\1.\2/'
		#ifdef __clang__
		Clang __clang_major__ __clang_minor__ __clang_patchlevel__
		#else
		GCC __GNUC__ __GNUC_MINOR__ __GNUC_PATCHLEVEL__
		#endif
	END
}

# compiles ARGUMENTS... tells whether an empty program can be built with them.
compiles() { "$cxx" -x c++ - "$@" -o "$drivers/probe" <<<'int main() {}' 2>/dev/null; }

# wrap NAME COMMAND... makes a driver that runs the command, with its own arguments at the end.
wrap() {
	local name=$1
	shift
	printf '#!/usr/bin/env bash\nexec %s "$@"\n' "$(printf '%q ' "$@")" >"$drivers/$name"
	chmod +x "$drivers/$name"
}

cxx=${CXX:-g++}
common=(-std=c++20 -O3 -DNDEBUG -pthread)
if compiles -march=native; then
	common+=(-march=native)
fi

# A scheduler allocates a task on one thread and frees it on another, which is slow in malloc. varflow reuses its ops, so
# each peer gets oneTBB's allocator, which is made for this. Nothing names a symbol of it, so the linker must be told.
allocator=('-Wl,--no-as-needed' -ltbbmalloc_proxy)
if ! compiles "${allocator[@]}"; then
	echo "The schedulers use malloc, which slows them down: install libtbb-dev." >&2
	allocator=()
fi

# Taskflow's optional pool of tasks is left off, as it is by default, since it is slower than that allocator.
for name in taskflow taskflow_graph; do
	build "$name" "install conda-forge's taskflow, and set TASKFLOW to its prefix" \
		"$cxx" -I"${TASKFLOW:-${CONDA_PREFIX:-/usr}}/include" "peers/$name.cc" "${allocator[@]}"
done
build openmp "install g++" g++ -fopenmp peers/openmp.cc "${allocator[@]}"
build openmp_llvm "install clang and libomp-dev" clang++ -fopenmp=libomp peers/openmp.cc "${allocator[@]}"
for name in tbb tbb_graph; do
	build "$name" "install libtbb-dev" "$cxx" "peers/$name.cc" -ltbb "${allocator[@]}"
done
read -ra starpu <<<"$(pkg-config --cflags --libs starpu-1.4 2>/dev/null || pkg-config --cflags --libs starpu-1.3 2>/dev/null || true)"
build starpu "install libstarpu-dev and pkg-config" "$cxx" peers/starpu.cc "${starpu[@]}" "${allocator[@]}"
build openmpi "install libopenmpi-dev and openmpi-bin" mpicxx.openmpi peers/mpi.cc
build mpich "install libmpich-dev and mpich" mpicxx.mpich peers/mpi.cc
build gloo "install libgloo-dev" "$cxx" peers/gloo.cc -lgloo
build openblas "install libopenblas-dev" "$cxx" peers/openblas.cc -lopenblas
CGO_ENABLED=0 go build -o "$drivers/" ../cmd/varflow ../examples/mnist ../examples/internal/elasticstep ./fused ./recovery ./step

python=${TORCH:-${HOROVOD:-${CONDA_PREFIX:-/usr}}}/bin/python
if torch=$("$python" -c 'import torch; print(torch.__version__)' 2>"$drivers/torch.log"); then
	describe torch "PyTorch $torch" "" ""
	for name in torch_step torch_ddp; do
		wrap "$name" "$python" "$PWD/peers/$name.py"
	done
	if "$python" -c 'import torch; torch.optim.Adam([torch.ones(1)], fused=True)' 2>"$drivers/torch_fused.log"; then
		wrap torch_fused "$python" "$PWD/peers/torch_step.py" --fused
	else
		echo "PyTorch's fused optimizers are left out: set TORCH to the prefix of PyTorch 2.4 or later." >&2
	fi
	# torchrun at its best: it looks at its ranks every 10 ms rather than every 5 s, and its static rendezvous never sleeps.
	torchrun='-m torch.distributed.run --nproc-per-node=3 --max-restarts=1 --monitor-interval=0.01 --master-addr=127.0.0.1 --master-port=0'
	printf '#!/usr/bin/env bash\nexec %q %s "$@" %q\n' "$python" "$torchrun" "$PWD/peers/torch_rank.py" >"$drivers/torchrun"
	chmod +x "$drivers/torchrun"
else
	echo "PyTorch is left out: install conda-forge's pytorch-cpu, and set TORCH to its prefix." >&2
fi
if [[ -x "${HOROVOD:-}/bin/horovodrun" ]]; then
	describe horovod "$("$HOROVOD/bin/python" -c \
		'from importlib.metadata import version; print("Horovod", version("horovod"), "on PyTorch", version("torch"))')" "" ""
	wrap horovod "$HOROVOD/bin/mpiexec" -n 2 -iface lo -bind-to core "$HOROVOD/bin/python" "$PWD/peers/horovod_driver.py"
	# By default Horovod looks for work once a millisecond, which is then most of the time of a short step.
	wrap horovod_short_cycle env HOROVOD_CYCLE_TIME=0.1 "$PWD/$drivers/horovod"
else
	echo "horovod is left out: install conda-forge's horovod, mpich, 'pytorch=2.1.*=cpu*' and 'numpy<2', and set HOROVOD to their prefix." >&2
fi

printf '\nEach driver in C++ also has `%s`.\n' "${common[*]}" >>out/peers.md
cat out/peers.md
echo
sed -n 's/^model name[[:space:]]*: //p' /proc/cpuinfo 2>/dev/null | uniq || true

go run ./compare -drivers "$drivers" -out out "$@"
if [[ -f out/engine.csv ]]; then
	(cd chart && go run . ../out/engine.csv ../out/engine.svg)
	echo "The chart is benchmarks/out/engine.svg."
fi
