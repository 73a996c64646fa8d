"""Runs the GPU kernels. The host waits once a move, at its end, to learn if a network failed."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
import triton

from ..._errors import NetworkError
from ..._kernels.gpu_guard import generators_lock
from ...worlds import Hex
from ...worlds.hex_gpu import span_of
from ..settings import Outcome, Settings
from ..stack import Stack, Weights, padded
from . import network, tree

TILE = 64  # rows that share a network
# What one warp of a tree kernel works on: games times nodes or cells. On an H200, 512 is slower.
_LANES = 256
_FIRST_STAGE = 16

# Returns each row's logits and value for the newest leaves, given the simulation's number.
_Judge = Callable[[int], tuple[torch.Tensor, ...]]


def _sizes(cells: int, nodes: int) -> tuple[int, int]:
    return span_of(cells), max(_FIRST_STAGE, triton.next_power_of_2(nodes))


@functools.cache
def _side_stream(device: torch.device) -> torch.cuda.Stream:
    return torch.cuda.Stream(device)


def _repeat(step: Callable[[], None], times: int, device: torch.device) -> None:
    """Calls `step` once, which compiles it, and then replays it as a CUDA graph."""
    step()
    if device.type != "cuda" or times < 3:  # the interpreter has no graphs
        for _ in range(times - 1):
            step()
        return
    with generators_lock:
        graph = torch.cuda.CUDAGraph()
        try:
            # Not `torch.cuda.graph`, which waits for the device and empties the allocator's cache.
            with torch.cuda.stream(_side_stream(device)):
                graph.capture_begin(capture_error_mode="thread_local")
                try:
                    step()
                finally:
                    graph.capture_end()
            for _ in range(times - 1):
                graph.replay()
        finally:
            del graph  # here, and not whenever a traceback lets go of it


class _Forest:
    """One move's trees. `tree` describes the arrays."""

    def __init__(self, world: Hex, envs: torch.Tensor, settings: Settings) -> None:
        self.world, self.settings, self.rows = world, settings, len(envs)
        self.span, self.stride = _sizes(world.n_actions, settings.nodes)

        def empty(dtype: torch.dtype, *shape: int) -> torch.Tensor:
            return torch.empty((self.rows, *shape), dtype=dtype, device=envs.device)

        floats = ("visits", "totals", "shares", "untried")
        self.arrays = {
            "clock": torch.zeros(1, dtype=torch.int32, device=envs.device),
            "failed": torch.full((1,), -1, device=envs.device),
            "envs": envs,
            "keys": empty(torch.int64),
            "roots": empty(torch.int32),
            "leaves": empty(torch.float32),
            **{name: empty(torch.float32, self.stride) for name in floats},
            **{name: empty(torch.int16, self.stride) for name in ("parents", "moves")},
            "paths": empty(torch.int8, self.stride),
            "priors": empty(torch.float32, self.stride, self.span),
            "boards": empty(torch.int16, self.stride, self.span),
        }

    def _launch(self, kernel: Any, nodes: int, **given: Any) -> None:
        """Calls a tree kernel with the arrays and sizes that its parameters name."""
        widest = max(nodes, self.span)
        games = max(1, _LANES // widest)
        sizes = {"size": self.world.boardsize, "SPAN": self.span, "stride": self.stride}
        known: dict[str, Any] = {
            "c": float(self.settings.c),
            "NODES": nodes,
            "GAMES": games,
            **sizes,
        }
        known |= self.arrays | given
        arguments = [known[name] for name in kernel.arg_names]
        warps = min(16, max(1, widest // 512))
        kernel[(self.rows // games,)](*arguments, num_warps=warps, enable_fp_fusion=False)

    def _finish(
        self, judge: _Judge, simulation: int, nodes: int, noise: torch.Tensor | None
    ) -> None:
        logits, values = judge(simulation)
        self._launch(
            tree.backup,
            max(nodes, self.span),  # its lanes are cheap, so the early stages share one variant
            logits=logits,
            values=values,
            logit_stride=logits.stride(0),
            value_stride=values.stride(0),
            noise=logits if noise is None else noise.contiguous(),
            noise_share=0.0 if noise is None else float(self.settings.noise),
        )
        self.arrays["clock"].add_(1)

    def _simulate(self, judge: _Judge, simulation: int, nodes: int) -> None:
        self._launch(tree.descend, nodes)
        self._finish(judge, simulation, nodes, None)

    def grow(
        self, judge: _Judge, seeds: torch.Tensor, noise: torch.Tensor | None, *, graphs: bool
    ) -> Outcome:
        world = self.world
        inputs = {"groups": world._groups, "seats": world.seats, "seeds": seeds}
        self._launch(tree.plant, 1, **{name: x.contiguous() for name, x in inputs.items()})
        self._finish(judge, 0, _FIRST_STAGE, noise)
        # Young trees are small, so each stage has kernels with just enough lanes.
        done, nodes = 1, _FIRST_STAGE
        while done < self.settings.nodes:
            stop = min(nodes, self.settings.nodes)
            if graphs:
                step = functools.partial(self._simulate, judge, done, nodes)
                _repeat(step, stop - done, world.device)
            else:
                for simulation in range(done, stop):
                    self._simulate(judge, simulation, nodes)
            done, nodes = stop, 2 * nodes
        n, floats = world.n_envs, self.arrays["leaves"]
        policy = floats.new_zeros(n, world.n_actions)
        out = Outcome(torch.empty_like(world.seats), policy, floats.new_empty(n))
        outputs = {"actions": out.actions, "policy": policy, "values": out.value}
        self._launch(tree.conclude, max(self.stride, self.span), **outputs)
        return out

    def check(self) -> None:
        if (env := int(self.arrays["failed"])) >= 0:
            raise NetworkError(env)


def _tiles(which: torch.Tensor, networks: int) -> tuple[torch.Tensor, torch.Tensor]:
    """Sorts games into tiles of one network. Returns each row's game and each tile's network."""
    n, device = len(which), which.device
    count = (n + min(n, networks) * (TILE - 1)) // TILE  # the most that there can be
    ranked, order = which.sort(stable=True)
    starts = torch.searchsorted(ranked, torch.arange(networks + 1, device=device))
    sizes = (starts.diff() + TILE - 1) // TILE
    ends = sizes.cumsum(0)
    rows = ((ends - sizes) * TILE - starts[:-1])[ranked] + torch.arange(n, device=device)
    envs = torch.full((count * TILE,), -1, device=device).scatter_(0, rows, order)
    owners = torch.searchsorted(ends, torch.arange(count, device=device), right=True)
    return envs, torch.where(owners < networks, owners, -1)


class Stacked:
    """Searches with residual networks of one shape, in half precision until that overflows."""

    def __init__(
        self, networks: Sequence[Weights], device: torch.device, half: bool = True
    ) -> None:
        self._stack = stack = Stack.of(networks, device, 64)
        self._layers = (stack.intake, stack.blocks, stack.heads)
        self._weights = tuple(layer.half() for layer in self._layers) if half else self._layers

    def start(
        self,
        world: Hex,
        which: torch.Tensor,
        settings: Settings,
        seeds: torch.Tensor,
        noise: torch.Tensor | None,
    ) -> tuple[Outcome, _Forest]:
        """Queues a whole search without waiting for the device."""
        stack = self._stack
        (networks, depth), width, outputs = (
            stack.alphas.shape,
            stack.intake.shape[2],
            stack.heads.shape[2],
        )
        envs, owners = _tiles(which, networks)
        forest = _Forest(world, envs, settings)
        hidden, out = (stack.heads.new_empty(len(envs), size) for size in (2 * width, outputs))
        inputs = (forest.arrays["clock"], owners, forest.arrays["boards"], hidden, out)
        shape = (
            world.n_actions,
            forest.span,
            forest.stride,
            width,
            depth,
            outputs,
            stack.relu_first,
        )
        block = 128 if width % 128 == 0 and self._weights is not self._layers else 64

        def judge(_: int) -> tuple[torch.Tensor, ...]:
            network.forward[(len(owners),)](
                *inputs,
                *self._weights,
                *self._layers,
                stack.alphas,
                *shape,
                TILE,
                block,
                num_stages=2,
            )
            return out, out[:, world.n_actions]

        return forest.grow(judge, seeds, noise, graphs=True), forest

    def __call__(self, world: Hex, *rest: Any) -> Outcome:
        with torch.cuda.device_of(world.seats):
            outcome, forest = self.start(world, *rest)
            try:
                forest.check()
                return outcome
            except NetworkError:
                if self._weights is self._layers:
                    raise
        del outcome, forest
        half, self._weights = self._weights, self._layers
        try:
            return self(world, *rest)
        except NetworkError:  # so half precision was not to blame
            self._weights = half
            raise


@torch.no_grad()
def search(
    world: Hex,
    call: Callable[[torch.Tensor], tuple[torch.Tensor, ...]],
    settings: Settings,
    seeds: torch.Tensor,
    noise: torch.Tensor | None,
) -> Outcome:
    """Searches with any network. Its calls are not captured, since it may do anything."""
    n, device = world.n_envs, world.device
    envs = torch.arange(padded(n, TILE), device=device)
    forest = _Forest(world, torch.where(envs < n, envs, -1), settings)

    def judge(simulation: int) -> tuple[torch.Tensor, ...]:
        board = forest.arrays["boards"][:n, simulation, : world.n_actions]
        obs = torch.stack([board > 0, board < 0], -1).float().view(n, *world.obs_shape)
        return tuple(output.to(device).contiguous() for output in call(obs))

    with torch.cuda.device_of(world.seats):
        outcome = forest.grow(judge, seeds, noise, graphs=False)
    forest.check()
    return outcome
