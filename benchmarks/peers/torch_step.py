"""PyTorch's optimizers and matrix product on one thread, with their defaults. ../step is its twin.

With --fused as the first argument, the optimizers make one pass over the weights. That needs PyTorch 2.4.
"""

import sys
import time

import torch

RATE, MOMENTUM, DECAY = 0.001, 0.9, 0.01
OPTIONS = {"fused": True} if sys.argv[1] == "--fused" else {}


def report(name, runs, work):
    """Prints the mean time of work, after a fifth as many runs to warm up. Returns the number of all runs."""
    for run in range(-runs // 5, runs):
        if run == 0:
            start = time.perf_counter()
        work()
    print(name, f"{(time.perf_counter() - start) * 1e6 / runs:f}")
    return runs + runs // 5


def check(name, tensor, want):
    if abs(tensor.flatten()[-1].item() - want) > 1e-4:
        raise SystemExit(f"{name} is wrong")


def optimizers():
    for name, build, following in [
        ("sgd", lambda w: torch.optim.SGD([w], RATE, MOMENTUM, **OPTIONS), lambda w, t: w - RATE * (1 - MOMENTUM**t) / (1 - MOMENTUM)),
        ("adam", lambda w: torch.optim.Adam([w], RATE, **OPTIONS), lambda w, t: w - RATE),
        ("adamw", lambda w: torch.optim.AdamW([w], RATE, weight_decay=DECAY, **OPTIONS), lambda w, t: w * (1 - RATE * DECAY) - RATE),
    ]:
        for size, n, steps in [("small", 1 << 20, 50), ("large", 16 << 20, 5)]:
            weights, want = torch.ones(n, requires_grad=True), 1
            weights.grad = torch.ones(n)
            for t in range(report(f"{name}-{size}", steps, build(weights).step)):
                want = following(want, t + 1)
            check(name, weights, want)


def product():
    a, b, c = torch.ones(512, 512), torch.ones(512, 512), torch.empty(512, 512)
    report("product", 50, lambda: torch.mm(a, b, out=c))
    check("product", c, 512)


torch.set_num_threads(1)
{"optimizers": optimizers, "product": product}[sys.argv[-1]]()
