"""The bands of eElo curves, against the exact errors of gaps, and their smoothing."""

import itertools

import leagues
import numpy as np
import pytest
from fields import RULES, Store
from lettered import no_layout  # noqa: F401
from matplotlib.figure import Figure
from typer.testing import CliRunner

from arena import ArenaError, analysis
from arena._cli import app
from arena._ledger import ratings as published
from arena.analysis.data import rating_bands
from arena.ratings import fitting, quasi_variances
from tracking import runs, stats, storage

pytestmark = pytest.mark.usefixtures("no_layout")
RELATIVE, WHOLE = "± 2 s.e. between snapshots", "± 2 standard errors"
ZERO = "± 2 s.e. of the zero point"


def fit_league(truth, games, rng):
    """Fits a table of games, with a few more that tie the first player to a far anchor."""
    games = np.pad(np.maximum(games, games.T) * (1 - np.eye(len(truth), dtype=int)), (0, 1))
    games[0, -1] = games[-1, 0] = 10
    truth, (first, second) = np.append(truth, truth[0] + 1), games.nonzero()
    fit = fitting.fit_without_warnings(
        leagues.play(truth, first, second, games[first, second], rng), len(games) - 1
    )
    players = range(len(games) - 1)
    return fit, quasi_variances.split_covariance(fit.covariance().loc[players, players].to_numpy())


def draw_opponents(truth, games, rng):
    near = np.exp(-np.square(truth[:, None] - truth) / 4.5)
    return rng.poisson(np.triu(games * near / near.sum(1, keepdims=True), 1))


def compare_gaps(fit, players, errors):
    """Returns each pair's root sum of squares, and its sum, over the exact error of its gap."""
    pairs = list(itertools.combinations(zip(players, errors, strict=True), 2))
    exact = np.array([fit.difference(a, b)[1] for (a, _), (b, _) in pairs])
    ends = np.array([(a, b) for (_, a), (_, b) in pairs])
    return np.hypot(*ends.T) / exact, ends.sum(1) / exact


@pytest.mark.parametrize("count", [2, 3, 5, 30])
def test_in_a_round_robin_two_errors_give_that_of_their_gap(count):
    games = np.full((count, count), 30)
    fit, terms = fit_league(np.linspace(0, 2, count), games, np.random.default_rng(0))
    errors, zero = quasi_variances.estimate_errors(terms)
    assert compare_gaps(fit, range(count), errors)[0] == pytest.approx(1, abs=0.1)
    whole = fit.table.stderr[range(count)].to_numpy()
    assert np.linalg.norm(terms, axis=1) == pytest.approx(whole)
    assert zero == pytest.approx(whole.mean(), rel=0.1)


@pytest.mark.parametrize("design", ["bands", "chain", "islands"])
def test_bands_that_do_not_touch_mean_a_real_gap_in_any_design(design):
    rng, truth = np.random.default_rng(0), np.linspace(0, 6, 40)
    games = {
        "bands": draw_opponents(truth, 60, rng),
        "chain": 20 * np.eye(40, k=1, dtype=int),
        "islands": np.kron(np.eye(4, dtype=int), np.full((10, 10), 30))
        + 3 * np.eye(40, k=1, dtype=int),
    }[design]
    fit, terms = fit_league(truth, games, rng)
    rooted, summed = compare_gaps(fit, range(40), quasi_variances.estimate_errors(terms)[0])
    assert summed.min() > 0.97 and 0.85 < np.median(rooted) < 1.15
    if design == "islands":  # one island alone is rid of its weak ties to the others
        rooted, _ = compare_gaps(fit, range(30, 40), quasi_variances.estimate_errors(terms[30:])[0])
        assert rooted == pytest.approx(1, abs=0.15)


def test_terms_from_two_fits_of_the_same_games_combine():
    rng = np.random.default_rng(0)
    fit, terms = fit_league(truth := np.linspace(0, 6, 30), draw_opponents(truth, 60, rng), rng)
    covariance = fit.covariance().loc[range(30), range(30)].to_numpy()
    again = quasi_variances.split_covariance(covariance * (1 + 1e-13 * np.eye(30)))
    assert again == pytest.approx(terms, abs=1e-5)


def trace(xs, ys, errors, own, weight):
    points = {"value": ys, "stderr": errors, rating_bands.RELATIVE: errors, rating_bands.OWN: own}
    return rating_bands.trace_curve(xs, points, "relative", weight)


def test_smoothing_is_weighted_least_squares_and_only_own_errors_average_out():
    rng = np.random.default_rng(0)
    xs, ys, errors = np.sort(rng.uniform(0, 9, 25)), rng.normal(size=25), rng.uniform(1, 2, 25)
    roots = 0.8 ** (np.abs(np.arange(25)[:, None] - np.arange(25)) / 2)
    hat = np.array(
        [np.polyfit(xs - x, np.eye(25), 1, w=w)[1] for x, w in zip(xs, roots, strict=True)]
    )
    assert trace(xs, ys, errors, errors, 0.8)[0] == pytest.approx(hat @ ys)
    line, shrunk = trace(xs, 2 * xs, errors, errors, 0.8)
    assert line == pytest.approx(2 * xs) and shrunk == pytest.approx(np.sqrt(hat**2 @ errors**2))
    assert trace(xs, 2 * xs, np.ones(25), np.zeros(25), 0.8)[1] == pytest.approx(1)

    ys[3], errors[5] = np.nan, np.nan
    line, error = trace(xs, ys, errors, np.zeros(25), 0.8)
    assert list(np.flatnonzero(np.isnan(line + error))) == [3, 5]
    assert trace(np.ones(2), np.array([0.0, 3]), np.ones(2), np.ones(2), 0.5)[0] == pytest.approx(
        [1, 2]
    )


@pytest.mark.slow
def test_smoothed_bands_hold_the_true_curve():
    rng, xs = np.random.default_rng(0), np.linspace(0, 1, 120)
    truth, held, widths = 8 * (1 - np.exp(-3 * xs)), [], []
    for _ in range(12):
        fit, terms = fit_league(truth, draw_opponents(truth, 100, rng), rng)
        errors, found = quasi_variances.estimate_errors(terms)[0], fit.table.eelo[range(120)].values
        found = found - np.average(found - truth, weights=errors**-2)
        traced = [trace(xs, found, errors, terms[:, 0], weight) for weight in (0, 0.6, 0.9, 0.999)]
        held.append([np.mean(np.abs(line - truth) < 2 * error) for line, error in traced])
        widths.append([np.median(error) for _, error in traced])
    assert np.mean(held, 0).min() > 0.88 and np.mean(widths, 0)[1] < 0.75 * np.mean(widths, 0)[0]


@pytest.fixture
def store(monkeypatch):
    """Two runs that know each other well, and the anchor badly."""
    store = Store(monkeypatch)
    store.runs = [store.run(np.linspace(-3, top, 5), width=w) for w, top in ((8, -1.5), (16, -1))]
    store.play(games=40)
    store.play([store.player("reference", 0), list(store.snapshots)[-1]], games=8)
    store.publish("reference")
    return store


def draw(plot, *args, **options):
    """Returns a plot's data, half of each band's height from left to right, and its legend."""
    data = plot(*args, figure=(figure := Figure()), **options)
    (ax,), halves = figure.axes, []
    for band in (c for c in ax.collections if "Poly" in type(c).__name__):
        x, y = band.get_paths()[0].vertices.T
        halves.append([np.ptp(y[x == at]) / 2 for at in np.unique(x)])
    (legend,) = figure.legends or [ax.get_legend()]
    return data, halves, [text.get_text().replace("\n", " ") for text in legend.get_texts()], ax


@pytest.mark.slow
def test_curves_show_errors_between_snapshots_and_the_zero_points_once(store):
    data, halves, keys, ax = draw(analysis.grouped_curves)
    names = [f"{run}:{idx}@64" for run, idx in zip(data.run, data.snapshot, strict=True)]
    rooted, _ = compare_gaps(fit := analysis.fit(), names, np.ravel(halves) / 2)
    assert rooted == pytest.approx(1, abs=0.05) and keys[-2:] == [RELATIVE, ZERO]
    assert np.ravel(halves) == pytest.approx(2 * data.relative_stderr.to_numpy())
    assert list(data.stderr) == pytest.approx(list(fit.table.stderr[names]))
    span = ax.patches[0].get_window_extent().transformed(ax.transData.inverted())
    assert span.height / 4 == pytest.approx(data.zero_stderr[0])
    assert data.zero_stderr[0] == pytest.approx(data.stderr.mean(), rel=0.02)

    _, halves, keys, ax = draw(analysis.grouped_curves, band="error")
    assert np.ravel(halves) == pytest.approx(2 * data.stderr.to_numpy())
    assert keys[-1] == WHOLE and not ax.patches
    assert not draw(analysis.grouped_curves, band=None)[3].patches
    assert not {"relative_stderr", "_terms", published.TERMS} & set(analysis.snapshot_data())


@pytest.mark.slow
@pytest.mark.parametrize("options", [{}, {"band": "error", "smooth": 0.7}])
def test_every_plot_has_the_same_bands(store, options):
    data, expected, keys, _ = draw(analysis.grouped_curves, x="step", **options)
    for rows in (analysis.snapshot_data(), data):
        _, halves, words, _ = draw(analysis.grouped_curves, rows, x="step", **options)
        assert np.array(halves) == pytest.approx(np.array(expected)) and words == keys
    _, halves, words, _ = draw(analysis.channel_curves, "elo-reference", **options)
    assert np.array(halves) == pytest.approx(np.array(expected)) and words == keys

    timed, *_ = draw(analysis.channel_curves, "elo-reference", x="time", **options)
    curves, halves, words, ax = draw(analysis.board_runs, 5, **options)
    assert words[2:] == keys[2:] and len(halves) == 2
    for run, half, line in zip(store.runs, halves, ax.lines, strict=False):
        own = timed[timed.run == run]
        assert line.get_xydata() == pytest.approx(own[["time", "smoothed"]].values)
        assert half == pytest.approx(2 * own.smoothed_stderr.values)
        assert set(own.value) <= set(curves[run])


@pytest.mark.slow
def test_smoothing_narrows_the_band_but_never_the_zero_points_share(store):
    data, halves, keys, _ = draw(analysis.grouped_curves, smooth=0.9)
    assert np.ravel(halves) == pytest.approx(2 * data.smoothed_stderr.to_numpy())
    assert (data.smoothed_stderr < 0.9 * data.relative_stderr).all() and "unsmoothed" in keys
    whole = draw(analysis.grouped_curves, smooth=0.9, band="error")[0]
    assert (whole.smoothed_stderr > 0.98 * data.zero_stderr).all()


@pytest.mark.slow
def test_copies_of_one_snapshot_do_not_average_out(store):
    frozen = store.run([-2] * 5, weights=[99] * 5, width=32)
    store.play([name for name in store.snapshots if ":4@" in name], games=40)
    store.publish("reference")
    data = draw(analysis.grouped_curves, smooth=0.9)[0].set_index("run").loc[frozen]
    assert list(data.smoothed_stderr) == pytest.approx(list(data.relative_stderr))


@pytest.mark.slow
def test_ratings_that_are_not_the_ledgers_keep_their_whole_error(store):
    with stats.to_run(runs.new_run(params={"boardsize": 5, "width": 64})):
        for step in range(5):
            stats.mean_std("elo-reference", step / 10, 0.3, step=step)
    for plot, first in (analysis.grouped_curves, "*"), (analysis.channel_curves, "elo-reference"):
        _, halves, keys, _ = draw(plot, first, x="step", smooth=0.5)
        assert halves[-1] == pytest.approx([0.6] * 5) and {WHOLE, RELATIVE, ZERO} < set(keys)
    assert {WHOLE, RELATIVE, ZERO} < set(draw(analysis.board_runs, 5)[2])

    rows = analysis.snapshot_data(store.runs)
    for unknown in rows[:1], rows.assign(eelo=rows.eelo + 1):
        data, _, keys, _ = draw(analysis.grouped_curves, unknown)
        assert data.relative_stderr.isna().all() and keys[-1] == WHOLE


@pytest.mark.slow
def test_ratings_in_other_conditions_are_compared_with_each_other(store):
    deep = [store.snapshot(store.runs[0], i, i / 4, nodes=256) for i in range(5)]
    store.play(deep, games=200)
    store.play([deep[0], "reference"], games=8)
    store.publish("reference", deep)
    fit = analysis.fit(store.runs[0], nodes=256)
    for plot, first in (analysis.grouped_curves, "*"), (analysis.channel_curves, "elo-reference"):
        (half,) = draw(plot, first, nodes=256)[1]
        assert compare_gaps(fit, deep, np.array(half) / 2)[0] == pytest.approx(1, abs=0.05)


@pytest.mark.slow
def test_stored_ratings_need_no_fit_and_older_ones_get_one_without_a_write(store, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(fitting, "fit_without_warnings", None)
        expected = draw(analysis.grouped_curves)[1]
    for run in store.runs:
        for idx, about in storage.snapshots(run).items():
            (rating,) = about["rated"]["elo-reference"]
            assert rating.pop(published.TERMS) and rating["rules"] == RULES
            rating["source"]["ledger"] = "an older fit"
            storage.annotate(run, {idx: {"rated": about["rated"]}})

    def refuse(*_):
        raise PermissionError

    monkeypatch.setattr("arena._ledger.ratings._lock_ratings", refuse)
    assert draw(analysis.grouped_curves)[1] == expected
    assert np.array(draw(analysis.channel_curves, "elo-reference")[1]) == pytest.approx(
        np.array(expected)
    )


@pytest.mark.slow
def test_the_command_smooths_eelo_and_bad_options_are_refused(store, root):
    for more in [], ["--channel", "elo-reference"], ["--channel", "reference", "--band", "error"]:
        result = CliRunner().invoke(app, ["plot", "--smooth", "0.5", *more])
        assert result.output.strip() == str(root / "eelo.png")
    for plot in analysis.grouped_curves, analysis.board_runs:
        with pytest.raises(ArenaError, match="from 0 to below 1"):
            plot("*", smooth=1)
        with pytest.raises(ArenaError, match="relative, error.* not 'quasi'"):
            plot("*", band="quasi")
