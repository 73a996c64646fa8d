"""Runs the GPU's tree kernels. The host waits once a move, at its end, to learn of any failure."""

from __future__ import annotations

import functools
from collections.abc import Callable
from types import ModuleType
from typing import Any

import torch
import triton

from ..._errors import NetworkError
from ..calls import Outcome
from ..settings import Settings
from ..stack import padded
from . import graphs, tree

TILE = 64  # a forest's rows come in multiples of this
# What one warp of a tree kernel works on: games times nodes or actions. On an H200, 512 is slower.
_LANES = 256
_FIRST_STAGE = 16

# Is told whether the newest leaves are the roots. Returns their `logits` and `values`, a row for
# each of the forest's, and whatever else the `backup` kernel needs of them.
Judge = Callable[[bool], dict[str, torch.Tensor]]
Repeat = Callable[[graphs.Step, int, torch.device], None]


def one_by_one(step: graphs.Step, times: int, _: torch.device) -> None:
    """A `Repeat` for a step that cannot be captured."""
    for _ in range(times):  # type: ignore[assignment]
        step()


def in_order(n: int, device: torch.device) -> torch.Tensor:
    """Returns the `envs` of a forest that has each of n games in the row of its own number."""
    envs = torch.arange(padded(n, TILE), device=device)
    return torch.where(envs < n, envs, -1)


class Forest:
    """One move's trees. `kernels` has `plant`, `descend` and `backup`, and `tree` the arrays."""

    def __init__(
        self, kernels: ModuleType, envs: torch.Tensor, n_actions: int, settings: Settings
    ) -> None:
        self._kernels, self._envs, self._settings = kernels, envs, settings
        self.span = max(32, triton.next_power_of_2(n_actions))
        self.stride = max(_FIRST_STAGE, triton.next_power_of_2(settings.nodes))
        floats = ("visits", "totals", "shares", "untried")
        # The kernels' arguments by name, to which a caller adds those of its own kernels.
        self.known: dict[str, Any] = {
            "clock": torch.zeros(1, dtype=torch.int32, device=envs.device),
            "failed": torch.full((1,), -1, device=envs.device),
            "envs": envs,
            "keys": self.empty(torch.int64),
            "roots": self.empty(torch.int32),
            "leaves": self.empty(torch.float32),
            **{name: self.empty(torch.float32, self.stride) for name in floats},
            **{name: self.empty(torch.int16, self.stride) for name in ("parents", "moves")},
            "paths": self.empty(torch.int8, self.stride),
            "priors": self.empty(torch.float32, self.stride, self.span),
            "c": float(settings.c),
            "n_actions": n_actions,
            "SPAN": self.span,
            "stride": self.stride,
        }

    def empty(self, dtype: torch.dtype, *shape: int) -> torch.Tensor:
        """Returns an array with a row for each of the forest's."""
        return torch.empty((len(self._envs), *shape), dtype=dtype, device=self._envs.device)

    def _launch(self, kernel: Any, nodes: int, **given: Any) -> None:
        """Calls a tree kernel with the arrays and sizes that its parameters name."""
        widest = max(nodes, self.span)
        games = max(1, _LANES // widest)
        known = self.known | {"NODES": nodes, "GAMES": games} | given
        arguments = [known[name] for name in kernel.arg_names]
        warps = min(16, max(1, widest // 512))
        kernel[(len(self._envs) // games,)](*arguments, num_warps=warps, enable_fp_fusion=False)

    def _finish(
        self, answers: dict[str, torch.Tensor], nodes: int, noise: torch.Tensor | None
    ) -> None:
        self._launch(
            self._kernels.backup,
            max(nodes, self.span),  # its lanes are cheap, so the early stages share one variant
            **answers,
            logit_stride=answers["logits"].stride(0),
            value_stride=answers["values"].stride(0),
            noise=answers["logits"] if noise is None else noise.contiguous(),
            noise_share=0.0 if noise is None else float(self._settings.noise),
        )
        self.known["clock"].add_(1)

    def _simulate(self, judge: Judge, nodes: int) -> None:
        self._launch(self._kernels.descend, nodes)
        self._finish(judge(False), nodes, None)

    def grow(
        self, judge: Judge, seeds: torch.Tensor, noise: torch.Tensor | None, repeat: Repeat
    ) -> Outcome:
        """Queues the whole search, without waiting for the device."""
        self._launch(self._kernels.plant, 1, seeds=seeds.contiguous())
        self._finish(judge(True), _FIRST_STAGE, noise)
        # Young trees are small, so each stage has kernels with just enough lanes.
        done, nodes = 1, _FIRST_STAGE
        while done < self._settings.nodes:
            stop = min(nodes, self._settings.nodes)
            repeat(functools.partial(self._simulate, judge, nodes), stop - done, seeds.device)
            done, nodes = stop, 2 * nodes
        n, floats = len(seeds), self.known["leaves"]
        policy = floats.new_zeros(n, self.known["n_actions"])
        out = Outcome(seeds.new_empty(n), policy, floats.new_empty(n))
        outputs = {"actions": out.actions, "policy": policy, "values": out.value}
        self._launch(tree.conclude, max(self.stride, self.span), **outputs)
        return out

    def check(self) -> None:
        """Waits for the search, and raises if a network failed."""
        if (env := int(self.known["failed"])) >= 0:
            raise NetworkError(env)
