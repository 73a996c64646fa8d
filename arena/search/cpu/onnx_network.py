"""A network that a user has saved as an ONNX file."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from ..._errors import ArenaError
from . import evaluations
from .onnx_sessions import session_of

_DTYPES = {"tensor(float)": "float32", "tensor(double)": "float64"}
_TRIAL_ROWS = 3


def _input_shape(declared: Sequence[Any], obs_shape: tuple[int, ...]) -> tuple[int, ...]:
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

    The policy may be logits or probabilities. The model runs on the CPU, wherever the games are.
    """

    def __init__(self, model: bytes, obs_shape: Sequence[int], n_actions: int) -> None:
        self._model, self._obs_shape, self._n_actions = model, tuple(obs_shape), n_actions
        try:
            self._session = session_of(model)
            self._inspect()
        except ArenaError:
            raise
        except Exception as error:  # the runtime's errors have no base class of their own
            raise ArenaError(f"ONNX Runtime says: {' '.join(str(error).split()):.300}") from None
        self.evaluate = evaluations.remembering(self._evaluate, n_actions)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._model, self._obs_shape, self._n_actions)

    def _inspect(self) -> None:
        """Learns how the model takes its input, and which outputs are which, from a trial."""
        if len(inputs := self._session.get_inputs()) != 1:
            names = ", ".join(entry.name for entry in inputs)
            raise ArenaError(f"it has the inputs {names}; export it with the observation alone.")
        (entry,) = inputs
        self._name, self._shape = entry.name, _input_shape(entry.shape, self._obs_shape)
        self._dtype = np.dtype(_DTYPES.get(entry.type, entry.type[len("tensor(") : -1]))
        self._rows = entry.shape[0] if entry.shape and isinstance(entry.shape[0], int) else 0
        trial = np.random.default_rng(0).integers(0, 2, (_TRIAL_ROWS, *self._obs_shape))
        outputs = self._run(trial)
        widths = [output.shape[1] for output in outputs]
        if widths.count(self._n_actions) != 1 or widths.count(1) != 1:
            raise ArenaError(
                f"its outputs have {' and '.join(map(str, widths))} numbers for a position, where "
                f"one policy of {self._n_actions} and one value are needed."
            )
        self._policy, self._value = widths.index(self._n_actions), widths.index(1)
        policy = outputs[self._policy]
        self._probabilities = policy.min() >= 0 and np.allclose(policy.sum(1), 1, atol=0.01)

    def _run(self, obs: np.ndarray) -> list[np.ndarray]:
        """Returns each output with a row for each observation, whatever batch the model takes."""
        n = len(obs)
        size = self._rows or max(n, 2)  # one row alone would take code that rounds differently
        batches = np.arange(-(-n // size) * size).reshape(-1, size) % n
        obs = obs.reshape(n, *self._shape).astype(self._dtype, copy=False)
        parts = [self._session.run(None, {self._name: obs[rows]}) for rows in batches]
        return [
            np.concatenate([part.reshape(size, -1) for part in output], dtype=np.float32)[:n]
            for output in zip(*parts, strict=True)
        ]

    def _evaluate(self, obs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        outputs = self._run(obs)
        logits = outputs[self._policy]
        if self._probabilities:
            logits = np.log(np.maximum(logits, np.finfo(np.float32).tiny))
        return logits, outputs[self._value].reshape(-1)

    def fits(self, obs_shape: Sequence[int], n_actions: int) -> bool:
        return (tuple(obs_shape), n_actions) == (self._obs_shape, self._n_actions)

    def __call__(self, obs: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """Returns (n, n_actions) logits and (n,) values, on the observations' device."""
        if not self.fits(obs.shape[1:], self._n_actions):
            raise ArenaError(
                f"The network is for observations of shape {self._obs_shape}, but the world's have "
                f"shape {tuple(obs.shape[1:])}; play each board size on its own."
            )
        logits, values = self._evaluate(obs.cpu().numpy())
        return torch.from_numpy(logits).to(obs.device), torch.from_numpy(values).to(obs.device)
