"""Runs the GPU's tree kernels. The host waits once a move, at its end, to learn of any failure."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import torch
import triton

from ..._errors import NetworkError
from ...networks.stack import round_up
from ..calls import Outcome, Request
from . import graphs, tree

TILE = 64  # a forest's rows come in multiples of this
# What one warp of a tree kernel works on: games times nodes or actions. On an H200, 512 is slower.
_LANES = 256
_FIRST_STAGE = 16

# Is told whether the newest leaves are the roots, and makes them. Returns what `tree.backup` needs
# of them: `kinds`, `valid`, `logits` and `values`, with a row for each of the forest's games.
Judge = Callable[[bool], dict[str, torch.Tensor]]
Repeat = Callable[[graphs.Step, int, torch.device], None]


def repeat_plainly(step: graphs.Step, times: int, _: torch.device) -> None:
    """A `Repeat` for a step that cannot be captured."""
    for _ in range(times):  # type: ignore[assignment]
        step()


class Forest:
    """One move's trees, in the arrays that `tree` describes.

    `envs` has each row's game. By default, a game is in the row of its own number.
    """

    def __init__(self, request: Request, envs: torch.Tensor | None = None) -> None:
        n_actions, device = request.world.n_actions, request.seeds.device
        if envs is None:
            rows = torch.arange(round_up(len(request.seeds), TILE), device=device)
            envs = torch.where(rows < len(request.seeds), rows, -1)
        self.request, self.envs = request, envs
        self.span = max(32, triton.next_power_of_2(n_actions))
        self.stride = max(_FIRST_STAGE, triton.next_power_of_2(request.settings.nodes))
        floats = ("visits", "totals", "shares", "untried")
        # The kernels' arguments, by name.
        self.known: dict[str, Any] = {
            "clock": torch.zeros(1, dtype=torch.int32, device=device),
            "failed": torch.full((1,), -1, device=device),
            "envs": envs,
            "seeds": request.seeds[envs],
            "steps": self.allocate(torch.int64, 2).zero_(),  # so each root is taken as a new leaf
            "ends": self.allocate(torch.float32),
            **{name: self.allocate(torch.float32, self.stride) for name in floats},
            "parents": self.allocate(torch.int16, self.stride).fill_(-1),
            "moves": self.allocate(torch.int16, self.stride),
            "paths": self.allocate(torch.int8, self.stride),
            "marks": self.allocate(torch.int32, self.stride),
            "priors": self.allocate(torch.float32, self.stride, self.span),
            "c": float(request.settings.c),
            "n_actions": n_actions,
            "SPAN": self.span,
            "stride": self.stride,
        }

    def allocate(self, dtype: torch.dtype, *shape: int) -> torch.Tensor:
        """Returns an array with a row for each of the forest's."""
        return torch.empty((len(self.envs), *shape), dtype=dtype, device=self.envs.device)

    def launch(self, kernel: Any, nodes: int, **given: Any) -> None:
        """Calls a kernel with the arrays and sizes that its parameters name."""
        widest = max(nodes, self.span)
        games = max(1, _LANES // widest)
        known = self.known | {"NODES": nodes, "GAMES": games} | given
        arguments = [known[name] for name in kernel.arg_names]
        warps = min(16, max(1, widest // 512))
        kernel[(len(self.envs) // games,)](*arguments, num_warps=warps, enable_fp_fusion=False)

    def _back_up(
        self, answers: dict[str, torch.Tensor], nodes: int, noise: torch.Tensor | None
    ) -> None:
        self.launch(
            tree.backup,
            max(nodes, self.span),  # its lanes are cheap, so the early stages share one variant
            **answers,
            logit_stride=answers["logits"].stride(0),
            value_stride=answers["values"].stride(0),
            noise=answers["logits"] if noise is None else noise.contiguous(),
            noise_share=0.0 if noise is None else float(self.request.settings.noise),
        )
        self.known["clock"].add_(1)

    def _simulate(self, judge: Judge, nodes: int) -> None:
        self.launch(tree.descend, nodes)
        self._back_up(judge(False), nodes, None)

    def grow(self, judge: Judge, repeat: Repeat) -> Outcome:
        """Queues the whole search, without waiting for the device."""
        settings, seeds = self.request.settings, self.request.seeds
        self._back_up(judge(True), _FIRST_STAGE, self.request.noise)
        # Young trees are small, so each stage has kernels with just enough lanes.
        done, nodes = 1, _FIRST_STAGE
        while done < settings.nodes:
            stop = min(nodes, settings.nodes)
            repeat(functools.partial(self._simulate, judge, nodes), stop - done, seeds.device)
            done, nodes = stop, 2 * nodes
        n, floats = len(seeds), self.known["ends"]
        policy = floats.new_zeros(n, self.known["n_actions"])
        out = Outcome(seeds.new_empty(n), policy, floats.new_empty(n))
        outputs = {"actions": out.actions, "policy": policy, "values": out.value}
        self.launch(tree.conclude, max(self.stride, self.span), **outputs)
        return out

    def check(self) -> None:
        """Waits for the search, and raises if a network failed."""
        if (env := int(self.known["failed"])) >= 0:
            raise NetworkError(env)
