"""The step of examples/mnist in PyTorch: DistributedDataParallel on Gloo, on two processes of one thread each.

The images are random bytes in memory, since a step's time does not depend on them. Each step picks and
converts its rows as the example does, with no DataLoader.
"""

import os
import tempfile
import time

import torch
import torch.distributed as dist

RANKS, BATCH, IMAGES, WARM_UP = 2, 128, 60000, 68
STEPS = IMAGES // BATCH


def train(rank, rendezvous):
    torch.set_num_threads(1)
    torch.manual_seed(1)
    dist.init_process_group("gloo", init_method=f"file://{rendezvous}", rank=rank, world_size=RANKS)
    images = torch.randint(256, (IMAGES, 784), dtype=torch.uint8)
    labels = images[:, 0].long() % 10
    network = torch.nn.Sequential(torch.nn.Linear(784, 128), torch.nn.ReLU(), torch.nn.Linear(128, 10))
    # The first option saves a copy of the gradients, and the second promises that every step has the same graph.
    model = torch.nn.parallel.DistributedDataParallel(network, gradient_as_bucket_view=True, static_graph=True)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)
    order = torch.randperm(IMAGES)
    for step in range(STEPS):
        if step == WARM_UP:
            start = time.perf_counter()
        rows = order[step * BATCH : (step + 1) * BATCH].chunk(RANKS)[rank]
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(model(images[rows] / 255), labels[rows]).backward()
        optimizer.step()
    elapsed = time.perf_counter() - start

    weights = network[0].weight.detach()
    first = weights.clone()
    dist.broadcast(first, 0)
    if not torch.equal(first, weights):
        raise SystemExit("the ranks' weights differ, or are not finite")
    if rank == 0:
        print("mnist", f"{elapsed * 1e6 / (STEPS - WARM_UP):f}")


if __name__ == "__main__":
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    with tempfile.TemporaryDirectory() as folder:
        torch.multiprocessing.spawn(train, (os.path.join(folder, "rendezvous"),), RANKS)
