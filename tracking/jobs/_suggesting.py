"""Proposes params to try next, from an Optuna study that lasts for one call."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from .._errors import TrackingError
from .._support import ratings
from .._support.arguments import checked_int
from .._support.extras import need
from . import _commands, _control, _results, _submitting
from ._results import Measures

# With fewer results than this there is nothing to model.
_LEAST_HISTORY = 3
_TRIES = 50


@dataclass(frozen=True)
class Suggestion:
    params: dict[str, Any]
    source: str
    """Either "model", if the results led to it, or "random"."""


@dataclass(frozen=True)
class Axis:
    """One param's choices, or its range."""

    choices: list[Any] | None = None
    low: float = 0
    high: float = 0
    log: bool = False

    @classmethod
    def of(cls, name: str, given: Any) -> Axis:
        if not isinstance(given, Mapping):
            values = list(given) if isinstance(given, list | tuple | range) else [given]
            if values:
                return cls(_commands.checked({name: values})[name])
        elif {"low", "high"} <= given.keys() <= {"low", "high", "log"}:
            axis = cls(None, **_commands.checked(given))
            numbers = all(type(end) in (int, float) for end in (axis.low, axis.high))
            if numbers and axis.low <= axis.high and (axis.low > 0 or not axis.log):
                return axis
        raise TrackingError(
            f"{name} must be a list of choices, or a range with low up to high, and above 0 if it "
            f"is log; it is {given!r:.60}."
        )

    @property
    def whole(self) -> bool:
        return type(self.low) is type(self.high) is int

    def place(self, value: Any) -> float | None:
        """Returns a value as the study has it, or None if it is outside."""
        if self.choices is not None:
            spelt = [_submitting.identity({"": item}, [""]) for item in (*self.choices, value)]
            return spelt.index(spelt[-1]) if spelt[-1] in spelt[:-1] else None
        fits = type(value) in (int, float) and self.low <= value <= self.high
        return value if fits and not (self.whole and value % 1) else None

    def distribution(self, optuna: Any) -> Any:
        kinds = optuna.distributions
        if self.choices is not None:
            return kinds.CategoricalDistribution(range(len(self.choices)))
        kind = kinds.IntDistribution if self.whole else kinds.FloatDistribution
        return kind(self.low, self.high, log=bool(self.log))


def axes(space: Any) -> dict[str, Axis]:
    if not isinstance(space, Mapping) or not space:
        raise TrackingError(
            'A space is a dict such as {"width": [16, 32], "lr": {"low": 0.0, "high": 1.0}}.'
        )
    return {name: Axis.of(name, given) for name, given in space.items()}


def _history(
    space: dict[str, Axis], description: str, signs: dict[str, int]
) -> list[tuple[Any, Any]]:
    table, known, found = _results.results(description), _control.jobs(None, description), []
    if signs and (table["status"] == "succeeded").any():
        if _results.leagues(table, signs).max() > 0:
            games = " and ".join(table[ratings.RULES].dropna().unique())
            raise TrackingError(f"Ratings in {games} do not compare; give one's description.")
        for name, row in _results.scores(table, signs).iterrows():
            params = known[str(name)].params
            point = {key: axis.place(params.get(key)) for key, axis in space.items()}
            if None not in point.values() and all(map(math.isfinite, row)):
                found.append((point, row.tolist()))
    return found


def suggest(
    space: Mapping[str, Any],
    description: str = "*",
    *,
    maximize: Measures = (),
    minimize: Measures = (),
    n: int = 3,
    seed: int | None = None,
) -> list[Suggestion]:
    """Returns `n` points that have not been tried, or fewer if few are left. It launches nothing.

    In `space`, a param has a list of choices, or a range such as `{"low": 1e-4, "high": 0.1,
    "log": True}`, which is of whole numbers if both ends are. The measures are `results`' columns.
    """
    optuna = need("optuna", "sweeps", "Suggesting")
    ranges, signs, n = (
        axes(space),
        _results.goals(maximize, minimize) if maximize or minimize else {},
        checked_int("n", n, minimum=1),
    )
    seed = None if seed is None else checked_int("seed", seed, minimum=0) % 2**32
    history = _history(ranges, description, signs)
    seen = {
        _submitting.identity(params, ranges) for params in _submitting.acknowledged(description)
    }
    shapes = {name: axis.distribution(optuna) for name, axis in ranges.items()}
    samplers = {"random": optuna.samplers.RandomSampler(seed)}
    if len(history) >= _LEAST_HISTORY:
        samplers = {"model": optuna.samplers.TPESampler(n_startup_trials=0, seed=seed), **samplers}
    found: list[Suggestion] = []
    with contextlib.ExitStack() as stack:
        stack.callback(optuna.logging.set_verbosity, optuna.logging.get_verbosity())
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        for source, sampler in samplers.items():  # the model may only repeat what has been tried
            study = optuna.create_study(
                sampler=sampler, directions=["maximize"] * (len(signs) or 1)
            )
            study.add_trials(
                optuna.trial.create_trial(params=point, distributions=shapes, values=values)
                for point, values in history
            )
            for _ in range(n * _TRIES * (20 if source == "random" else 1)):
                if len(found) == n:
                    break
                params = {
                    name: value if (choices := ranges[name].choices) is None else choices[value]
                    for name, value in study.ask(shapes).params.items()
                }
                if (key := _submitting.identity(params, ranges)) not in seen:
                    seen.add(key)
                    found.append(Suggestion(params, source))
    return found
