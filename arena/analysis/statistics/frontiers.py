"""The best rating that each amount of compute can buy, and the law that it follows.

After Jones 2021, "Scaling Scaling Laws with Board Games".
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from scipy import optimize

from tracking._shared import Selection

from ..._errors import ArenaError, check_int
from ..data import snapshot_tables, units, variants

_STEP = 0.1  # between a frontier's points, in powers of ten
FEWEST_RUNS = 3  # to resample, since fewer say too little of how runs vary
_PLATEAU_POINTS = 5  # fewer than this at a frontier's end are a wobble, and not a floor or a top
_INCLINE = ["incline.flops", "incline.boardsize", "incline.intercept"]
PARAMETERS = [*_INCLINE, "plateau.boardsize", "plateau.intercept"]
# The parts of a frontier's height that first guesses are fitted to: the clamp makes local minima.
_BANDS = ((0, 1), (0.1, 0.9), (0.3, 0.95), (0.05, 0.7), (0.3, 0.7))
Source: TypeAlias = Selection | pd.DataFrame
Run = np.ndarray  # (3, points): log10 FLOPs in order, eElo and its error


def keep_usable(data: pd.DataFrame, needed: list[str]) -> pd.DataFrame:
    """Returns the ratings that have all the `needed` columns, from one game."""
    if missing := [column for column in needed if column not in data or data[column].isna().all()]:
        raise ArenaError(f"These ratings do not record their {missing[0]}, which this needs.")
    if "game" in data and data["game"].nunique() > 1:
        games = ", ".join(data["game"].unique())
        raise ArenaError(f"These runs play {games}; pick one with game=.")
    data = variants.keep_alike(data).dropna(subset=needed)
    data = data[np.isfinite(data["eelo"]) & (data["flops"] > 0)]
    if data.empty:
        raise ArenaError("None of these ratings has FLOPs above 0; save snapshots with n_flops=.")
    return data.assign(stderr=data["stderr"].fillna(0) if "stderr" in data else 0.0)


def split_runs(rows: pd.DataFrame) -> dict[Any, Run]:
    table = rows.assign(flops=np.log10(rows["flops"].astype(float))).sort_values("flops")
    columns = ["flops", "eelo", "stderr"]
    return {run: part[columns].to_numpy(float).T for run, part in table.groupby("run")}


def find_envelope(runs: list[Run]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Returns a grid of log10 FLOPs, the best eElo with at most that much, and its run's index."""
    low, high = min(run[0, 0] for run in runs), max(run[0, -1] for run in runs)
    grid = np.linspace(low, high, 1 + round((high - low) / _STEP))
    each = np.maximum.accumulate([np.interp(grid, r[0], r[1], -np.inf) for r in runs], 1)
    return grid, each.max(0), each.argmax(0)


def gather_boards(
    selection: Source, filters: dict[str, Any]
) -> tuple[dict[Any, dict[Any, Run]], pd.DataFrame]:
    data = snapshot_tables.gather_points(selection, filters.pop("channel", None), filters)
    if units.find_table_unit(data).is_score:
        raise ArenaError(
            "The scaling law is one of eElo, and these runs are rated by score; draw their scores "
            "against compute with `grouped_curves`."
        )
    rows = keep_usable(data, ["run", "boardsize", "flops", "eelo"])
    if "nodes" in rows and rows.groupby("run")["nodes"].nunique().max() > 1:
        raise ArenaError("A frontier is for one search; give one count of nodes, or use tradeoff.")
    boards = {size: split_runs(part) for size, part in rows.groupby("boardsize")}
    return boards, rows


def _apply_law(p: np.ndarray, size: Any, log_flops: Any) -> np.ndarray:
    """Returns the eElo that `FrontierFit`'s formula gives. `p` is in the order of PARAMETERS."""
    return np.minimum(np.maximum(p[0] * log_flops + p[1] * size + p[2], p[3] * size + p[4]), 0)


def _apply_per_board_law(p: np.ndarray, sizes: np.ndarray, size: Any, log_flops: Any) -> np.ndarray:
    """As `_apply_law`, but after the incline `p` holds a floor and a top for each size.

    `sizes` is sorted. A floor or a top that is NaN does not clamp.
    """
    floor, top = p[3:].reshape(-1, 2).T[:, np.searchsorted(sizes, size).clip(0, len(sizes) - 1)]
    incline = p[0] * log_flops + np.nan_to_num(p[1]) * size + p[2]
    return np.fmin(np.fmax(incline, floor), top)


@dataclass(frozen=True, eq=False, repr=False)
class FrontierFit:
    """The scaling law that `fit_frontier` fits to the compute frontiers.

    The law is eElo = incline.flops · log10 FLOPs + incline.boardsize · size + incline.intercept,
    clamped from plateau.boardsize · size + plateau.intercept up to 0. With `per_board` it is
    clamped between each board size's own two parameters, such as `floor.5` and `top.5`.

    Attributes:
        table: A row for each of those parameters. The columns are `estimate`, and the `low` and
            `high` ends of its 95% interval. A parameter that no point depends on is NaN, such as
            the top of a frontier that is still rising. So are the intervals with under three runs.
            If over 5% of the resamples lack a floor or a top, its interval's far end is infinite.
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
            A number or an array. A fit to one board size gives NaN for any other, and a fit with
            `per_board` gives NaN for any size that it was not fitted to.
        """
        size, log_flops = np.asarray(boardsize, float), np.log10(np.asarray(flops, float))
        if "plateau.intercept" not in self.table.index:
            sizes = np.unique(self.frontier["boardsize"].to_numpy(float))
            eelo = _apply_per_board_law(self.table["estimate"].to_numpy(), sizes, size, log_flops)
            return np.where(np.isin(size, sizes) & ~np.isnan(log_flops), eelo, np.nan)[()]
        p = self.table["estimate"].fillna({"plateau.intercept": -np.inf}).fillna(0).to_numpy()
        known = np.isin(boardsize, self.frontier["boardsize"]) | (p[1] != 0)
        return np.where(known, _apply_law(p, size, log_flops), np.nan)[()]

    def __repr__(self) -> str:
        return repr(self.table)

    def _repr_html_(self) -> str:
        return self.table.to_html(float_format="{:.2f}".format)


def _stack_frontiers(boards: dict[Any, list[Run]]) -> np.ndarray:
    """Returns the frontiers' points as rows of sizes, log10 FLOPs and eElo."""
    found = ((size, find_envelope(runs)) for size, runs in boards.items())
    return np.hstack([[np.full(len(grid), size), grid, best] for size, (grid, best, _) in found])


def _solve(data: np.ndarray, start: np.ndarray) -> tuple[float, np.ndarray]:
    """Fits the law from `start`. Returns the cost, and parameters that are NaN where unused."""
    size, x, y = data
    single = np.ptp(size) == 0
    solved = optimize.least_squares(
        lambda p: _apply_law(p, size * (not single), x) - y, np.nan_to_num(start)
    )
    p, used = solved.x, np.abs(solved.jac).sum(0) > 0
    for slope, level in ((1, 2), (3, 4)):  # a slope in size needs two sizes
        sizes = np.unique(size[solved.jac[:, level] != 0])
        if len(sizes) == 1 and not single:
            p[level], used[slope] = p[level] + p[slope] * sizes[0], False
    return solved.cost, np.where(used, p, np.nan)


def _fit_inclines(x: np.ndarray, size: np.ndarray, y: np.ndarray, bands: Any) -> list[np.ndarray]:
    """Returns the plane through each mask of points in `bands` that has enough."""
    design = np.c_[x, size, np.ones(len(x))]
    return [np.linalg.lstsq(design[on], y[on])[0] for on in bands if on.sum() > 2]


def _guess_starts(data: np.ndarray) -> list[np.ndarray]:
    size, x, y = data
    size = size * (np.ptp(size) > 0)
    floor = pd.Series(y).groupby(size).transform("min").to_numpy()
    plateau = np.linalg.lstsq(np.c_[size, size * 0 + 1], floor)[0]
    bands = ((y <= floor * low) & (y >= floor * high) for low, high in _BANDS)
    inclines = _fit_inclines(x, size, y, bands)
    return [np.r_[incline, plateau + [0, lift]] for incline in inclines for lift in (0.0, 0.5)]


def _measure_ranges(data: np.ndarray) -> np.ndarray:
    """Returns (sizes, 2): the lowest and the highest eElo of each board size's frontier."""
    size, _, y = data
    return np.array([(y[size == one].min(), y[size == one].max()) for one in np.unique(size)])


def _solve_per_board(data: np.ndarray, start: np.ndarray) -> tuple[float, np.ndarray]:
    """As `_solve`, for the law in which each board size has its own floor and top."""
    size, x, y = data
    (sizes, board), ranges = np.unique(size, return_inverse=True), _measure_ranges(data)

    def jacobian(p: np.ndarray) -> np.ndarray:
        incline, (floor, top) = p[0] * x + p[1] * size + p[2], p[3:].reshape(-1, 2)[board].T
        at_top = np.fmax(incline, floor) > top
        flat = at_top | (incline < floor)
        slopes = np.zeros((len(x), len(p)))
        slopes[:, :3] = np.c_[x, size, np.ones(len(x))] * ~flat[:, None]
        slopes[flat, (3 + 2 * board + at_top)[flat]] = 1
        return slopes

    # A limit that clamps no point has no gradient, so each starts within its frontier's range.
    limits = np.where(np.isnan(start[3:]), ranges.ravel(), start[3:]).reshape(-1, 2)
    p = np.r_[np.nan_to_num(start[:3]), limits.clip(ranges[:, :1], ranges[:, 1:]).ravel()]
    free = np.ones(len(p), bool)

    def fill_free(values: np.ndarray) -> np.ndarray:
        every = np.full(len(free), np.nan)
        every[free] = values
        return every

    while True:
        solved = optimize.least_squares(
            lambda values: _apply_per_board_law(fill_free(values), sizes, size, x) - y,
            p[free],
            lambda values: jacobian(fill_free(values))[:, free],
            ftol=1e-6,
        )
        slopes = jacobian(p := fill_free(solved.x))
        if not (brief := free[3:] & (slopes[:, 3:].sum(0) < _PLATEAU_POINTS)).any():
            break
        free[3:] &= ~brief
    rising = np.unique(board[slopes[:, 2] != 0])
    if len(rising) == 1:  # a slope in size needs two sizes, and any others are flat
        p[1:3] = np.nan, p[2] + p[1] * sizes[rising[0]]
        for flat in set(board) - set(rising):
            p[3 + 2 * flat : 5 + 2 * flat] = y[board == flat].mean()
    return solved.cost, p if len(rising) else p * np.nan


def _guess_starts_per_board(data: np.ndarray) -> list[np.ndarray]:
    """As `_guess_starts`, with each band of eElo a part of its own frontier's range."""
    size, x, y = data
    ranges, board = _measure_ranges(data), np.unique(size, return_inverse=True)[1]
    floor, rise = ranges[board, 0], np.ptp(ranges, axis=1)[board]
    bands = ((y >= floor + rise * a) & (y <= floor + rise * b) & (rise > 0) for a, b in _BANDS)
    limits = [ranges + inset * np.ptp(ranges, axis=1)[:, None] * [1, -1] for inset in (0.0, 0.15)]
    inclines = _fit_inclines(x, size, y, bands)
    return [np.r_[incline, each.ravel()] for incline in inclines for each in limits]


def resample_indices(count: int, rng: np.random.Generator) -> np.ndarray:
    """Returns the indices of a bootstrap sample of runs. A repeat would not move a frontier."""
    return np.unique(rng.integers(count, size=count))


def redraw_ratings(run: Run, rng: np.random.Generator) -> Run:
    x, eelo, error = run
    return np.stack([x, rng.normal(eelo, error), error])


def fit_law(
    named: dict[Any, dict[Any, Run]], per_board: bool, resamples: int, seed: int
) -> FrontierFit:
    boards = {size: list(runs.values()) for size, runs in named.items()}
    data = _stack_frontiers(boards)
    rng = np.random.default_rng(check_int("seed", seed, minimum=0))
    if not isinstance(per_board, bool | np.bool_):
        raise ArenaError(f"per_board is True or False, not {per_board!r:.60}.")
    solve, starts, names = _solve, _guess_starts, PARAMETERS
    if per_board:
        limits = [f"{limit}.{size:g}" for size in np.unique(data[0]) for limit in ("floor", "top")]
        solve, starts, names = _solve_per_board, _guess_starts_per_board, [*_INCLINE, *limits]
    solutions = [solve(data, start) for start in starts(data)]
    best = min(solutions, key=lambda s: s[0])[1] if solutions else np.full(5, np.nan)
    if not abs(best[0]) > 1e-6:
        raise ArenaError(
            f"The frontier does not rise{'' if per_board else ' below the anchor'}, so it has no "
            "slope to fit; rate snapshots from a wider range of compute"
            + ("." if per_board else ", or give per_board=True if it rises above the anchor.")
        )
    resampled = []
    for _ in range(check_int("resamples", resamples, minimum=2)):
        sample = {
            size: [redraw_ratings(runs[i], rng) for i in resample_indices(len(runs), rng)]
            for size, runs in boards.items()
        }
        resampled.append(solve(_stack_frontiers(sample), best)[1])
    draws, enough = pd.DataFrame(resampled), sum(map(len, boards.values())) >= FEWEST_RUNS
    half = 1.96 * draws.std().to_numpy() if enough else np.nan
    columns = {"estimate": best, "low": best - half, "high": best + half}
    table = pd.DataFrame(columns, pd.Index(names, name="parameter"))
    # The spread of the resamples that have a limit says nothing of those in which there is none.
    unsure = table["low"].notna() & (draws.isna().mean().to_numpy() > 0.05)
    table.loc[unsure & table.index.str.startswith("floor."), "low"] = -np.inf
    table.loc[unsure & table.index.str.startswith("top."), "high"] = np.inf
    parts = []
    for size, runs in named.items():
        grid, eelo, whose = find_envelope(boards[size])
        frontier = {"flops": 10**grid, "eelo": eelo, "run": pd.Series(list(runs))[whose].to_numpy()}
        parts.append(pd.DataFrame({"boardsize": size} | frontier))
    fit = FrontierFit(table, pd.concat(parts, ignore_index=True))
    fit.frontier["fitted"] = fit.predict(fit.frontier["boardsize"], fit.frontier["flops"])
    return fit


def fit_frontier(
    selection: Source = "*",
    *,
    per_board: bool = False,
    resamples: int = 200,
    seed: int = 0,
    **filters: Any,
) -> FrontierFit:
    """Fits a scaling law to the compute frontiers of all the board sizes at once.

    A board size's frontier is the best eElo that any run reached with at most so much compute. The
    fit is by least squares, after Jones 2021, "Scaling Scaling Laws with Board Games". Its
    intervals come from resampling each board size's runs, and each rating within its error.

    Args:
        selection: A selection, as `tracking.runs.select` takes it, or a table with the columns
            `run`, `boardsize`, `flops`, `eelo` and optionally `stderr`.
        per_board: Whether each board size has its own floor and top. Otherwise the floor is linear
            in the size and the top is 0, which suits only an anchor that plays perfectly.
        resamples: How many resamples the intervals come from, at least 2.
        seed: The seed of the resampling.
        **filters: As `snapshot_data` takes them, and its `channel`.

    Returns:
        The law's parameters, and the frontiers that it was fitted to.

    Raises:
        ArenaError: If the ratings are scores, have no FLOPs, are of several games, or have several
            counts of nodes for a run, or if the frontier does not rise. Without `per_board` it must
            rise while it is below the anchor.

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
    return fit_law(gather_boards(selection, filters)[0], per_board, resamples, seed)
