"""The best rating that each amount of compute can buy, and the law that it follows.

After Jones 2021, "Scaling Scaling Laws with Board Games".
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from scipy import optimize

from tracking._support.arguments import Selection

from .._errors import ArenaError, checked_int
from . import curve_data

_STEP = 0.1  # between a frontier's points, in powers of ten
PARAMETERS = [
    "incline.flops",
    "incline.boardsize",
    "incline.intercept",
    "plateau.boardsize",
    "plateau.intercept",
]
Source: TypeAlias = Selection | pd.DataFrame
Run = np.ndarray  # (3, points): log10 FLOPs in order, eElo and its error


def rows_of(selection: Source, needed: list[str], filters: dict[str, Any]) -> pd.DataFrame:
    """Returns the ratings that have all the `needed` columns, from one game."""
    data = curve_data.curve_points(selection, filters.pop("channel", None), filters)
    if missing := [column for column in needed if column not in data or data[column].isna().all()]:
        raise ArenaError(f"These ratings do not record their {missing[0]}, which this needs.")
    if "game" in data and data["game"].nunique() > 1:
        raise ArenaError(
            f"These runs play {', '.join(data['game'].unique())}; pick one with game=."
        )
    data = data.dropna(subset=needed)
    data = data[np.isfinite(data["eelo"]) & (data["flops"] > 0)]
    if data.empty:
        raise ArenaError("None of these ratings has FLOPs above 0; save snapshots with n_flops=.")
    return data.assign(stderr=data["stderr"].fillna(0) if "stderr" in data else 0.0)


def runs_of(rows: pd.DataFrame) -> dict[Any, Run]:
    """Returns each run's ratings as a `Run` array, by the run's name."""
    table = rows.assign(flops=np.log10(rows["flops"].astype(float))).sort_values("flops")
    columns = ["flops", "eelo", "stderr"]
    return {run: part[columns].to_numpy(float).T for run, part in table.groupby("run")}


def envelope(runs: list[Run]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Returns a grid of log10 FLOPs, the best eElo with at most that much, and its run's index."""
    low, high = min(run[0, 0] for run in runs), max(run[0, -1] for run in runs)
    grid = np.linspace(low, high, 1 + round((high - low) / _STEP))
    each = np.maximum.accumulate([np.interp(grid, r[0], r[1], -np.inf) for r in runs], 1)
    return grid, each.max(0), each.argmax(0)


def _table(boards: dict[Any, dict[Any, Run]]) -> pd.DataFrame:
    """Returns every board size's frontier, as `FrontierFit.frontier` holds it but for `fitted`."""
    parts = []
    for size, runs in boards.items():
        grid, best, whose = envelope(list(runs.values()))
        names = pd.Series(list(runs)).iloc[whose].to_numpy()
        parts.append(
            pd.DataFrame({"boardsize": size, "flops": 10**grid, "eelo": best, "run": names})
        )
    return pd.concat(parts, ignore_index=True)


def boards_of(selection: Source, filters: dict[str, Any]) -> tuple[dict[Any, dict[Any, Run]], str]:
    """Returns the selected runs' ratings by board size and run, and their channel."""
    rows = rows_of(selection, ["run", "boardsize", "flops", "eelo"], filters)
    if "nodes" in rows and rows.groupby("run")["nodes"].nunique().max() > 1:
        raise ArenaError("A frontier is for one search; give one count of nodes, or use tradeoff.")
    boards = {size: runs_of(part) for size, part in rows.groupby("boardsize")}
    return boards, rows.attrs.get("channel", "the anchor")


def _law(p: np.ndarray, size: Any, log_flops: Any) -> np.ndarray:
    """Returns the eElo that `FrontierFit`'s formula gives. `p` is in the order of PARAMETERS."""
    return np.minimum(np.maximum(p[0] * log_flops + p[1] * size + p[2], p[3] * size + p[4]), 0)


@dataclass(frozen=True, eq=False, repr=False)
class FrontierFit:
    """The scaling law that `fit_frontier` fits to the compute frontiers.

    The law is eElo = incline.flops · log10 FLOPs + incline.boardsize · size + incline.intercept,
    clamped from plateau.boardsize · size + plateau.intercept up to 0.

    Attributes:
        table: A row for each of those five parameters. The columns are `estimate`, and the `low`
            and `high` ends of its 95% interval. A parameter that no point depends on is NaN, and
            so are the intervals with fewer than three runs.
        frontier: A row for each point that was fitted. The columns are `boardsize`, `flops`, the
            best `eelo` with at most that much compute, its `run`, and the `fitted` eElo.
    """

    table: pd.DataFrame
    frontier: pd.DataFrame

    def predict(self, boardsize: Any, flops: Any) -> Any:
        """Returns the eElo that the law gives.

        Args:
            boardsize: The side of the board: a number or an array.
            flops: The training compute: a number, or an array that broadcasts with `boardsize`.

        Returns:
            A number or an array. A fit to one board size gives NaN for any other.
        """
        p = self.table["estimate"].fillna({"plateau.intercept": -np.inf}).fillna(0).to_numpy()
        known = np.isin(boardsize, self.frontier["boardsize"]) | (p[1] != 0)
        eelo = _law(p, np.asarray(boardsize, float), np.log10(np.asarray(flops, float)))
        return np.where(known, eelo, np.nan)[()]

    def __repr__(self) -> str:
        return repr(self.table)

    def _repr_html_(self) -> str:
        return self.table.to_html(float_format="{:.2f}".format)


def _stacked(boards: dict[Any, list[Run]]) -> np.ndarray:
    """Returns the frontiers' points as rows of sizes, log10 FLOPs and eElo."""
    found = ((size, envelope(runs)) for size, runs in boards.items())
    return np.hstack([[np.full(len(grid), size), grid, best] for size, (grid, best, _) in found])


def _solve(data: np.ndarray, start: np.ndarray) -> tuple[float, np.ndarray]:
    """Fits the law from `start`. Returns the cost, and parameters that are NaN where unused."""
    size, x, y = data
    single = np.ptp(size) == 0
    solved = optimize.least_squares(
        lambda p: _law(p, size * (not single), x) - y, np.nan_to_num(start)
    )
    p, used = solved.x, np.abs(solved.jac).sum(0) > 0
    for slope, level in ((1, 2), (3, 4)):  # a slope in size needs two sizes
        sizes = np.unique(size[solved.jac[:, level] != 0])
        if len(sizes) == 1 and not single:
            p[level], used[slope] = p[level] + p[slope] * sizes[0], False
    return solved.cost, np.where(used, p, np.nan)


def _starts(data: np.ndarray) -> list[np.ndarray]:
    """Returns several first guesses, since the clamp makes local minima.

    Each is a line through the points within one band of eElo.
    """
    size, x, y = data
    size = size * (np.ptp(size) > 0)
    floor = pd.Series(y).groupby(size).transform("min").to_numpy()
    plateau = np.linalg.lstsq(np.c_[size, size * 0 + 1], floor)[0]
    starts = []
    for low, high in ((0, 1), (0.1, 0.9), (0.3, 0.95), (0.05, 0.7), (0.3, 0.7)):
        on = (y <= floor * low) & (y >= floor * high)
        if on.sum() > 2:
            incline = np.linalg.lstsq(np.c_[x, size, x * 0 + 1][on], y[on])[0]
            starts += [np.r_[incline, plateau + [0, lift]] for lift in (0.0, 0.5)]
    return starts


def _resampled(runs: list[Run], rng: np.random.Generator) -> list[Run]:
    """Returns a bootstrap sample of the runs, with each rating redrawn within its error."""
    picked = (runs[i] for i in np.unique(rng.integers(len(runs), size=len(runs))))
    return [np.stack([x, rng.normal(eelo, error), error]) for x, eelo, error in picked]


def fitted(named: dict[Any, dict[Any, Run]], resamples: int, seed: int) -> FrontierFit:
    """Fits the law to the runs that `boards_of` returns, with bootstrap intervals."""
    boards = {size: list(runs.values()) for size, runs in named.items()}
    data, rng = _stacked(boards), np.random.default_rng(checked_int("seed", seed, minimum=0))
    solutions = [_solve(data, start) for start in _starts(data)]
    best = min(solutions, key=lambda s: s[0])[1] if solutions else np.full(5, np.nan)
    if not abs(best[0]) > 1e-6:
        raise ArenaError(
            "The frontier does not rise below the anchor, so it has no slope to fit; "
            "rate snapshots from a wider range of compute."
        )
    draws = pd.DataFrame(
        _solve(_stacked({size: _resampled(runs, rng) for size, runs in boards.items()}), best)[1]
        for _ in range(checked_int("resamples", resamples, minimum=2))
    )
    # Fewer runs than this say too little of how runs vary.
    half = 1.96 * draws.std().to_numpy() if sum(map(len, boards.values())) >= 3 else np.nan
    columns = {"estimate": best, "low": best - half, "high": best + half}
    fit = FrontierFit(pd.DataFrame(columns, pd.Index(PARAMETERS, name="parameter")), _table(named))
    fit.frontier["fitted"] = fit.predict(fit.frontier["boardsize"], fit.frontier["flops"])
    return fit


def fit_frontier(
    selection: Source = "*", *, resamples: int = 200, seed: int = 0, **filters: Any
) -> FrontierFit:
    """Fits a scaling law to the compute frontiers of all the board sizes at once.

    A board size's frontier is the best eElo that any run reached with at most so much compute. The
    fit is by least squares, after Jones 2021, "Scaling Scaling Laws with Board Games". Its
    intervals come from resampling each board size's runs, and each rating within its error.

    Args:
        selection: A selection, as `tracking.runs.select` takes it, or a table with the columns
            `run`, `boardsize`, `flops`, `eelo` and optionally `stderr`.
        resamples: How many resamples the intervals come from, at least 2.
        seed: The seed of the resampling.
        **filters: Keep only some ratings, by any param or column. Each is a value, a glob or a
            list of those. `channel` picks the zero point, as in `snapshot_data`.

    Returns:
        The law's parameters, and the frontiers that it was fitted to.

    Raises:
        ArenaError: If the ratings have no FLOPs, are of several games, or have several counts of
            nodes for a run, or if the frontier does not rise while it is below the anchor.

    Example:
        ```python
        import pandas as pd
        from arena import analysis

        flops, eelo = [1e6, 1e7, 1e8, 1e9, 1e10], [-5.0, -4.9, -3.0, -1.0, 0.0]
        table = pd.DataFrame({"run": "a", "boardsize": 5, "flops": flops, "eelo": eelo})
        fit = analysis.fit_frontier(table, resamples=10)
        print(fit.predict(boardsize=5, flops=3e8))
        ```
    """
    return fitted(boards_of(selection, filters)[0], resamples, seed)
