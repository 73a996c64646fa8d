"""Proposes params to try next, from an Optuna study that lasts for one call."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from .._errors import TrackingError
from .._support.arguments import check_int
from .._support.extras import import_extra
from . import _commands, _control, _results
from ._results import Measures
from ._submitting import acknowledged, identify_point

_LEAST_HISTORY = 3  # with fewer results there is nothing to model
_TRIES = 50


@dataclass(frozen=True)
class Suggestion:
    """A point to try next, from `suggest`.

    Attributes:
        params: A value for each param of the space.
        source: `"model"` if earlier results led to it, or else `"random"`.
    """

    params: dict[str, Any]
    source: str


@dataclass(frozen=True)
class Axis:
    """One param's choices, or its range."""

    choices: list[Any] | None = None
    low: float = 0
    high: float = 0
    log: bool = False

    @classmethod
    def parse(cls, name: str, given: Any) -> Axis:
        """Reads one param's entry in a space: a list of choices, a lone value or a range."""
        if not isinstance(given, Mapping):
            values = list(given) if isinstance(given, list | tuple | range) else [given]
            if values:
                return cls(_commands.check_params({name: values})[name])
        elif {"low", "high"} <= given.keys() <= {"low", "high", "log"}:
            axis = cls(None, **_commands.check_params(given))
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

    def locate_value(self, value: Any) -> float | None:
        """Returns a choice's index, a value in the range as it is, or None for any other."""
        if self.choices is not None:
            spelt = [identify_point({"": item}) for item in (*self.choices, value)]
            return spelt.index(spelt[-1]) if spelt[-1] in spelt[:-1] else None
        fits = type(value) in (int, float) and self.low <= value <= self.high
        return value if fits and not (self.whole and value % 1) else None

    def get_value(self, place: Any) -> Any:
        """Returns the value at a place, as `locate_value` gives those."""
        if self.choices is not None:
            return self.choices[place]
        return int(place) if self.whole else place

    def make_distribution(self, kinds: Any) -> Any:
        if self.choices is not None:
            return kinds.CategoricalDistribution(range(len(self.choices)))
        kind = kinds.IntDistribution if self.whole else kinds.FloatDistribution
        return kind(self.low, self.high, log=bool(self.log))


def parse_space(space: Any) -> dict[str, Axis]:
    """Checks a space, as `suggest` takes it, and returns an axis for each param."""
    if not isinstance(space, Mapping) or not space:
        raise TrackingError(
            'A space is a dict such as {"width": [16, 32], "lr": {"low": 0.0, "high": 1.0}}.'
        )
    _commands.refuse_deep(space, "The space")
    return {name: Axis.parse(name, given) for name, given in space.items()}


def _read_history(
    space: dict[str, Axis], description: str, signs: dict[str, int]
) -> list[tuple[Any, Any]]:
    """Returns `(point, scores)` for each successful job in the space that has every measure."""
    table, known, found = _results.results(description), _control.jobs(None, description), []
    if signs and (table["status"] == "succeeded").any():
        if len(leagues := list(filter(None, _results.name_leagues(table, signs).unique()))) > 1:
            games = " and ".join(leagues)
            raise TrackingError(f"Ratings in {games} do not compare; give one's description.")
        for name, row in _results.score_rows(table, signs).iterrows():
            params = known[str(name)].params
            point = {key: axis.locate_value(params.get(key)) for key, axis in space.items()}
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
    """Proposes params that have not been tried. It launches nothing.

    The points come from Optuna's TPE sampler, given the results of the successful jobs that lie in
    the space. They are random if there are fewer than three such results, if no measure is named,
    or if the sampler only repeats what has been tried. It needs `pip install 'mcp<3' optuna`.

    Args:
        space: For each param, a list of choices or a range such as
            `{"low": 1e-4, "high": 0.1, "log": True}`. A range is of whole numbers if both its ends
            are ints.
        description: A glob of descriptions. It picks the jobs to learn from, and the jobs and runs
            whose params count as tried.
        maximize: The column or columns of `results` in which more is better.
        minimize: The column or columns of `results` in which less is better.
        n: How many points to propose.
        seed: A seed that makes the points repeatable. None gives different ones on each call.

    Returns:
        `n` distinct suggestions, or fewer if few untried points are left.

    Raises:
        TrackingError: The space is invalid, the results lack a measure, or a measure is a rating
            and the jobs were rated in different games.
    """
    optuna = import_extra("optuna", "sweeps", "Suggesting")
    ranges, n = parse_space(space), check_int("n", n, minimum=1)
    signs = _results.parse_goals(maximize, minimize) if maximize or minimize else {}
    seed = None if seed is None else check_int("seed", seed, minimum=0) % 2**32
    history = _read_history(ranges, description, signs)
    seen = {identify_point(params, ranges) for params in acknowledged(description)}
    shapes = {name: axis.make_distribution(optuna.distributions) for name, axis in ranges.items()}
    samplers = {"random": optuna.samplers.RandomSampler(seed)}
    if len(history) >= _LEAST_HISTORY:
        samplers = {"model": optuna.samplers.TPESampler(n_startup_trials=0, seed=seed), **samplers}
    found, directions = list[Suggestion](), ["maximize"] * (len(signs) or 1)
    with contextlib.ExitStack() as stack:
        stack.callback(optuna.logging.set_verbosity, optuna.logging.get_verbosity())
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        for source, sampler in samplers.items():  # the model may only repeat what has been tried
            study = optuna.create_study(sampler=sampler, directions=directions)
            study.add_trials(
                optuna.trial.create_trial(params=point, distributions=shapes, values=values)
                for point, values in history
            )
            for _ in range(n * _TRIES * (20 if source == "random" else 1)):
                if len(found) == n:
                    break
                places = study.ask(shapes).params
                params = {name: ranges[name].get_value(place) for name, place in places.items()}
                if (key := identify_point(params, ranges)) not in seen:
                    seen.add(key)
                    found.append(Suggestion(params, source))
    return found
