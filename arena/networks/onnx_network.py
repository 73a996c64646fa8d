"""Runs ONNX models: the files that users have saved, and the modules that the search exports."""

from __future__ import annotations

import math
import os
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from .._errors import ArenaError
from .outputs import OUTCOMES, Evaluate, Reading
from .stack import round_up

_DTYPES = {"tensor(float)": "float32", "tensor(double)": "float64"}


class Session:
    """Runs a model of one input, on one thread, so that each core can run its own."""

    def __init__(self, model: bytes) -> None:
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # or it reports its use to Microsoft
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, 4
        # Otherwise each of many sessions would keep its own working memory.
        options.enable_cpu_mem_arena = options.enable_mem_pattern = False
        self.runtime = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
        # It keeps the bytes only to start again with another provider, and they hold every weight.
        self.runtime.disable_fallback()
        self.runtime._model_bytes = None
        if len(inputs := self.runtime.get_inputs()) != 1:
            names = ", ".join(entry.name for entry in inputs)
            raise ArenaError(f"it has the inputs {names}; export it with the observation alone.")
        self.input, shape = inputs[0], inputs[0].shape
        self._rows = shape[0] if shape and isinstance(shape[0], int) else 0

    def __call__(self, obs: np.ndarray) -> list[np.ndarray]:
        """Returns each output with a row for each observation, whatever batch the model takes."""
        n = len(obs)
        size = self._rows or max(n, 2)  # one row alone would take code that rounds differently
        batches = [obs] if n == size else obs[np.arange(round_up(n, size)).reshape(-1, size) % n]
        parts = [self.runtime.run(None, {self.input.name: batch}) for batch in batches]
        return [
            np.concatenate([part.reshape(size, -1) for part in output], dtype=np.float32)[:n]
            for output in zip(*parts, strict=True)
        ]


def _find_input_shape(declared: Sequence[Any], obs_shape: tuple[int, ...]) -> tuple[int, ...]:
    """Returns the shape in which a model takes one observation, if no entry has to move for it."""
    sides = tuple(declared[1:])
    if len(sides) == len(obs_shape):  # a side with no number takes any length
        sides = tuple(s if isinstance(s, int) else o for s, o in zip(sides, obs_shape, strict=True))
    long = [[side for side in shape if side != 1] for shape in (sides, obs_shape)]
    if declared and long[0] not in (long[1], [math.prod(obs_shape)]):
        raise ArenaError(
            f"it takes inputs of shape {tuple(declared)}, but the game's observations have shape "
            f"{('n', *obs_shape)}; name the game that it was trained on, or register that."
        )
    return sides if declared else obs_shape


class OnnxNetwork:
    """An ONNX model with one input, and a policy and a value among its outputs, in any order.

    The model runs on the CPU, wherever the games are.
    """

    def __init__(self, model: bytes, obs_shape: Sequence[int], n_actions: int) -> None:
        self._model, self._obs_shape, self._n_actions = model, tuple(obs_shape), n_actions
        try:
            self._session = Session(model)
            self._inspect()
        except ArenaError:
            raise
        except Exception as error:  # the runtime's errors have no base class of their own
            raise ArenaError(f"ONNX Runtime says: {' '.join(str(error).split()):.300}") from None
        # Dynamic quantisation rounds every row by the range of the whole batch.
        self.is_coarse = b"DynamicQuantize" in model or self._dtype == np.float16
        self.nbytes = 2 * len(model)  # the file, which workers are sent, and about as much to run
        self.evaluators: dict[Reading, Evaluate] = {}  # the search's, which remember its answers

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._model, self._obs_shape, self._n_actions)

    def _inspect(self) -> None:
        """Learns how the model takes its input, and which outputs are which, from a trial."""
        entry = self._session.input
        self._shape = _find_input_shape(entry.shape, self._obs_shape)
        self._dtype = np.dtype(_DTYPES.get(entry.type, entry.type[len("tensor(") : -1]))
        widths = [output.shape[1] for output in self._run(np.zeros((3, *self._obs_shape)))]
        titles = [output.name for output in self._session.runtime.get_outputs()]
        policies = [i for i, width in enumerate(widths) if width == self._n_actions]
        policies = [i for i in policies if titles[i] == "policy"] or policies
        values = [i for i, width in enumerate(widths) if width == 1] or [
            i for i, width in enumerate(widths) if width == OUTCOMES and i not in policies
        ]
        if len(policies) != 1 or len(values) != 1:
            fix = "; name its policy's output `policy`" * (len(policies) > 1)
            raise ArenaError(
                f"its outputs have {' and '.join(map(str, widths))} numbers for a position, where "
                f"one policy of {self._n_actions} and one value of 1 or {OUTCOMES} are needed{fix}."
            )
        self._policy, self._value = policies[0], values[0]

    def _run(self, obs: np.ndarray) -> list[np.ndarray]:
        return self._session(obs.reshape(len(obs), *self._shape).astype(self._dtype, copy=False))

    def run_heads(self, obs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        outputs = self._run(obs)
        return outputs[self._policy], outputs[self._value]

    def fits(self, obs_shape: Sequence[int], n_actions: int) -> bool:
        return (tuple(obs_shape), n_actions) == (self._obs_shape, self._n_actions)

    def __call__(self, obs: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """Returns the policy and the value as the model gives them, on the observations' device."""
        if not self.fits(obs.shape[1:], self._n_actions):
            raise ArenaError(
                f"The network is for observations of shape {self._obs_shape}, but the world's have "
                f"shape {tuple(obs.shape[1:])}; play each board size on its own."
            )
        policy, value = map(torch.from_numpy, self.run_heads(obs.cpu().numpy()))
        return policy.to(obs.device), value.squeeze(1).to(obs.device)
