"""Compiles every Triton kernel for two GPUs, as the driver launches it, with no GPU at hand."""

import torch
import triton
from toys import network
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource
from triton.runtime.jit import JITFunction, mangle_type

from arena.agents.networks import weights_of
from arena.search.gpu import driver
from arena.search.settings import Settings
from arena.worlds import Hex

# The most shared memory that one program may have on each.
SHARED_BYTES = {80: 163 * 1024, 90: 227 * 1024}
compiled = set()


def compile_instead(kernel, *args, grid, warmup, **options):
    given = list(zip(kernel.params, args, strict=True))
    constants = {p.name: value for p, value in given if p.is_constexpr}
    signature = {
        p.name: "constexpr" if p.is_constexpr else mangle_type(value) for p, value in given
    }
    aligned = {(p.num,): [["tt.divisibility", 16]] for p, value in given if torch.is_tensor(value)}
    key = repr((kernel.__name__, signature, constants))
    if key not in compiled:
        compiled.add(key)
        for arch, limit in SHARED_BYTES.items():
            source = ASTSource(kernel, signature, constants, aligned)
            binary = triton.compile(source, GPUTarget("cuda", arch, 32), options)
            assert binary.asm["cubin"] and binary.metadata.shared <= limit
            print(kernel.__name__, arch)


if __name__ == "__main__":
    JITFunction.run = compile_instead
    for size, width, nodes, half in [(7, 64, 64, True), (19, 256, 2, True), (19, 24, 2, False)]:
        world, zero = Hex.initial(1, size), torch.zeros(1, dtype=torch.int64)
        world._play(zero, True)
        search = driver.Stacked([weights_of(network(world, width))], world.device, half)
        search(world, zero, Settings(nodes), zero, None)
