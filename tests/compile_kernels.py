"""Compiles the Triton kernels exactly as their launches would, with no GPU at hand.

Usage: compile_kernels.py ARCH [--fused] SIZE,WIDTH,DEPTH,NODES,HALF ...

A SIZE of 0 stands for the kernels of any world, and WIDTH is then its number of actions.
It prints a line of JSON for each variant that it had to compile. --fused lets the compiler fuse
multiplies and adds, to show what the check below finds.
"""

import json
import re
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import torch
import triton
from toys import Pile, network
from triton.backends.compiler import GPUTarget
from triton.runtime.jit import JITFunction

from arena.networks.fc_model import extract_weights
from arena.search.calls import Request
from arena.search.gpu import forest, general, hex, tree
from arena.search.settings import Settings
from arena.worlds import Hex


def fused_shuffles(cubin):
    """Counts the multiply-adds whose addend came from another thread of a butterfly sum.

    In such a sum each thread rounds differently, so they can disagree about a branch on it.
    """
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        file.write(cubin)
        file.flush()
        command = [triton.knobs.nvidia.nvdisasm.path, "-c", file.name]
        listing = subprocess.check_output(command, text=True)
    writer, fused = {}, 0
    for instruction in re.findall(r"/\*[0-9a-f]{4,}\*/\s+(?:@!?U?P\d+\s+)?(.*?)\s*;", listing):
        op, *registers = re.split(r"[ ,]+", instruction.replace(".reuse", ""))
        if op.startswith("FFMA"):
            fused += writer.get(registers[-1].lstrip("-"), "").startswith("SHFL.BFLY")
        if registers:
            writer[registers[1] if op.startswith("SHFL") else registers[0]] = op
    return fused


def launch_general(n_actions, nodes):
    class Wide(Pile):
        valid = property(lambda self: torch.ones(self.n_envs, n_actions, dtype=torch.bool))

    def blank(obs):
        return torch.zeros(len(obs), n_actions), torch.zeros(len(obs))

    zero = torch.zeros(1, dtype=torch.int64)
    request = Request(Wide.initial(1), zero, Settings(nodes), zero)
    general.search(request, general.Leaves, blank, forest.repeat_plainly)


def launch_everything(size, width, depth, nodes, half):
    if size == 0:
        return launch_general(width, nodes)
    world, zero = Hex.initial(1, size), torch.zeros(1, dtype=torch.int64)
    world._play(zero, True)
    search = hex.FusedSearch([extract_weights(network(world, width, depth))], world.device, half)
    search(Request(world, zero, Settings(nodes), zero))


def main(arch, *cases):
    target, run, variants = GPUTarget("cuda", int(arch), 32), JITFunction.run, {}
    triton.runtime.driver.set_active(
        SimpleNamespace(
            get_current_device=lambda: 0,
            get_current_stream=lambda device: 0,
            get_current_target=lambda: target,
        )
    )

    def compile_only(kernel, *args, grid, warmup, **options):
        assert "enable_fp_fusion" in options, f"{kernel} is launched with Triton's default"
        options |= {"enable_fp_fusion": True} if "--fused" in cases else {}
        run(kernel, *args, grid=grid, warmup=True, **options)

    JITFunction.run = compile_only
    with ThreadPoolExecutor(2) as pool, triton.AsyncCompileMode(pool):
        for case in cases:
            if case != "--fused":
                launch_everything(*map(int, case.split(",")))
    JITFunction.run = run
    for module in (tree, hex, sys.modules["arena.worlds.games.hex.gpu"]):
        for kernel in vars(module).values():
            if isinstance(kernel, JITFunction):
                variants |= kernel.device_caches[0][0]
    for binary in variants.values():
        facts = {"shared": binary.metadata.shared, "fused": fused_shuffles(binary.asm["cubin"])}
        print(json.dumps({"kernel": binary.name, **facts}))


if __name__ == "__main__":
    main(*sys.argv[1:])
