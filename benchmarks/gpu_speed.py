"""Moves per second on a GPU, beside the same network's bare forward passes there."""

import os
import statistics
import tempfile
import time

import torch
from workloads import BOARDSIZE, NODES, Workload, network

import arena
from tracking import storage

WORK = {
    "small network, 4 agents x 65,536 games a pair": Workload(games=65_536),
    "small network, 100 agents x 64 games a pair": Workload(agents=100),
    "small network, 100 agents x 2 games a pair": Workload(agents=100, games=2),
    "small workload (768 games)": Workload(),
    "width 256, depth 4, 4 agents x 32,768 games a pair": Workload(4, 32_768, 256, 4),
}
# The search with torch between its kernels, which has no bare network to be compared with.
GENERAL = {
    "Connect Four, small network": Workload(games=8192, game="connect_four"),
    "Othello, small network": Workload(games=4096, game="othello"),
    "Connect Four, ResNet": Workload(4, 1024, 32, game="connect_four", resnet=True),
    "Connect Four, ResNet, 100 agents x 2 games": Workload(
        100, 2, 32, game="connect_four", resnet=True
    ),
}


def bare(width, depth, batch=2**18):
    """Returns the moves/s that PyTorch's half-precision forward passes alone would allow."""
    model = network(width, depth).cuda().half()
    obs = (torch.rand(batch, BOARDSIZE, BOARDSIZE, 2, device="cuda") < 0.2).half()
    with torch.inference_mode():
        for passes in (5, 100):
            torch.cuda.synchronize()
            start = time.perf_counter()
            for _ in range(passes):
                model(obs)
            torch.cuda.synchronize()
    return passes * batch / (time.perf_counter() - start) / NODES


def main():
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}")
    for name, work in WORK.items():
        Workload(2, 2, work.width, work.depth).speed("cuda")
        speed = statistics.median(work.speed("cuda") for _ in range(3))
        share = speed / bare(work.width, work.depth)
        print(f"{name:52} {speed:12,.0f} moves/s  {share:4.0%} of the bare network", flush=True)
    for name, work in GENERAL.items():
        print(f"{name:52} {max(work.speed('cuda') for _ in range(2)):12,.0f} moves/s", flush=True)
    with tempfile.TemporaryDirectory() as root:
        os.environ["TRACKING_ROOT"] = root
        run = arena.train(BOARDSIZE, samples=4_000_000, device="cuda", progress=False)
        last = list(storage.snapshots(run).values())[-1]
    speed = last["n_samples"] / last["runtime"]
    print(f"{'self-play training, small network':52} {speed:12,.0f} samples/s")


if __name__ == "__main__":
    main()
