"""Horovod's all-reduce from PyTorch, in place, with its defaults. ../fused is its twin."""

import time

import horovod.torch as hvd
import torch

hvd.init()
torch.set_num_threads(1)
for name, count, elements, steps in [("one", 1, 2, 500), ("many", 200, 1024, 100), ("large", 1, 16 << 20, 10)]:
    tensors = [(f"{name}{i}", torch.full((elements,), float(hvd.rank()))) for i in range(count)]
    for step in range(-steps // 5, steps):
        if step == 0:
            start = time.perf_counter()
        for handle in [hvd.allreduce_async_(tensor, name=label) for label, tensor in tensors]:
            hvd.synchronize(handle)
    elapsed = time.perf_counter() - start
    if tensors[-1][1][-1] != (hvd.size() - 1) / 2:
        raise SystemExit(f"{name}: the average is wrong")
    if hvd.rank() == 0:
        print(name, f"{elapsed * 1e6 / steps:f}")
