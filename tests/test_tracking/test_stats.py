import datetime
import math
import threading
import time
import warnings

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from tracking import DamagedError, DamageWarning, NotFoundError, TrackingError, files, runs, stats
from tracking.stats._channel import FIELDS

pytestmark = pytest.mark.usefixtures("quick_runs")

START = datetime.datetime(2021, 3, 1, 12, 0, 17, tzinfo=datetime.UTC)
nan, inf = math.nan, math.inf


def at(seconds):
    return START + datetime.timedelta(seconds=seconds)


def dated_run(**options):
    return runs.new_run(_created=START.isoformat(), **options)


@pytest.fixture
def run():
    with stats.to_run(run := dated_run()):
        yield run


def same(actual, expected):
    np.testing.assert_allclose(np.asarray(actual, float), expected, rtol=1e-12)


# Two records in the first minute, none in the second, and two in the third.
TIMES = (10, 40, 130, 150)


@pytest.mark.parametrize(
    ("kind", "records", "expected"),
    [
        ("last", [1, 2, 3, nan], [2, 2, nan]),
        ("last", [1, nan, nan, 3], [nan, nan, 3]),
        ("silent", [nan, nan, 3, 4], [nan, nan, 4]),
        ("max", [1, nan, -3, -4], [1, nan, -3]),
        ("max_percent", [0.1, 0.2, inf, 0], [0.2, nan, inf]),
        ("mean", [(1, 1), (8, 2), (nan, 9), (4, 2)], [3, nan, 2]),
        ("mean_percent", [0.25, 0.75, 1, 1], [0.5, nan, 1]),
        ("std", [1, 3, 5, nan], [2**0.5, nan, nan]),
        ("cumsum", [1, 2, nan, 4], [3, 3, 7]),
        ("timeaverage", [1, 5, 2, 13], [4, nan, 4]),
        ("duty", [1, 2, 3, 12], [nan, 0, 15 / 30]),
        ("maxrate", [(1, 10), (3, 10), (2, 1), (2, 1)], [5, nan, 0.5]),
        ("rate", [30, 90, 10, 5], [2, 0, 15 / 30]),
        ("period", [1, 1, 1, 2], [30, inf, 30 / 3]),
    ],
)
def test_each_kind_resamples_as_documented(run, kind, records, expected):
    for seconds, values in zip(TIMES, records, strict=True):
        value, *count = np.atleast_1d(values)
        getattr(stats, kind)("x", value, **({"count": count[0]} if count else {}), at=at(seconds))
    curve = stats.pandas(run, "x")
    assert curve.index.total_seconds().tolist() == [0, 60, 120]
    same(curve, expected)
    assert len(stats.pandas(run, "x", rule=None)) == 4 and stats.channels(run) == {"x": kind}


@pytest.mark.parametrize("end", [30, 60, 70, 110, 120])
def test_a_steady_rate_is_steady_in_the_last_bin_too(run, end):
    for seconds in range(10, end + 1, 10):
        stats.rate("x", 20, at=at(seconds))
    assert stats.pandas(run, "x").iloc[-1] == 2


def test_estimates_are_weighted_by_precision_and_sigma_does_not_shrink(run):
    for seconds, mu, sigma in [
        (1, 0, 1),
        (2, 5, 0.5),
        (61, 3, 2),
        (62, 3, 2),
        (121, 7, 0),
        (122, 1, 1),
    ]:
        stats.mean_std("elo", mu, sigma, at=at(seconds))
    frame = stats.pandas(run, "elo")
    assert list(frame) == ["μ", "σ", "μ-", "μ+"]
    same(frame.μ, [4, 3, 7])
    same(stats.pandas(run, "elo", "sigma"), [2.5**-0.5, 2, 0])
    same(frame.iloc[1], [3, 2, -1, 7])


def test_quantiles_and_lines(run):
    stats.quantiles("q", [0, 1, 2, 3], at=at(1))
    stats.quantiles("q", torch.tensor([2.0, 3, 4, 5]), at=at(2))
    assert stats.pandas(run, "q").iloc[0].to_dict() == {"0": 1, "33": 2, "67": 3, "100": 4}
    with pytest.raises(TrackingError, match="4 quantiles, not 2"):
        stats.quantiles("q", [0, 1])
    stats.line("l", [5, 6], [7, 8])
    stats.line("l", np.array([3, 1, 2]), [30, 10, 20])
    assert list(stats.pandas(run, "l").items()) == [(1, 10), (2, 20), (3, 30)]


@given(st.lists(st.tuples(st.floats(0, 900), st.floats(-1e6, 1e6) | st.just(nan)), min_size=1))
def test_resampling_agrees_with_pandas(points):
    points = [(0, 0.0), *points, (max(points)[0], 0.0)]  # pandas skips even a final NaN
    with stats.to_run(run := dated_run()):
        for seconds, value in points:
            for kind in ("mean", "max", "std", "last"):
                getattr(stats, kind)(kind, value, at=at(seconds))
    series = pd.Series([v for _, v in points], pd.to_timedelta([at(s) - START for s, _ in points]))
    bins = series.sort_index(kind="stable").resample("45s")
    for kind in ("mean", "max", "std", "last"):
        expected = getattr(bins, kind)()
        if kind == "last":
            expected = bins.last(skipna=False)[bins.size() > 0].reindex(
                expected.index, method="ffill"
            )
        np.testing.assert_allclose(stats.pandas(run, kind, rule="45s"), expected, 1e-9, 1e-6)


def test_values_as_users_have_them(run):
    tensor = torch.tensor([2.5], requires_grad=True)
    values = [
        1,
        0.5,
        True,
        np.float32(0.25),
        np.int8(-3),
        np.array(4.0),
        tensor * 1,
        nan,
        inf,
        -inf,
    ]
    for step, value in enumerate(values):
        stats.last("x", value, step=[step, np.int64(step), torch.tensor(step)][step % 3])
    curve = stats.pandas(run, "x", rule=None, by="step")
    same(curve, [1, 0.5, 1, 0.25, -3, 4, 2.5, nan, inf, -inf])
    assert curve.index.tolist() == list(range(10))


@pytest.mark.parametrize(
    "value", ["0.5", None, [1.0], 1j, np.ones(2), torch.ones(2), np.str_("1"), 10**400]
)
def test_a_value_that_is_no_number_is_refused_at_the_call(run, value):
    stats.mean("x", 1.0)
    for total, count in [(value, 1), (1.0, value)]:
        with pytest.raises(TrackingError, match="Channel 'x' takes"):
            stats.mean("x", total, count=count)
    assert len(stats.records(run, "x")) == 1


def test_bad_calls_are_refused(run):
    stats.mean("x", 1.0)
    for call, complaint in [
        (lambda: stats.max("x", 1.0), "is a mean, so it cannot take a max"),
        (lambda: stats.mean("x", 1.0, step=0.5), "whole number"),
        (lambda: stats.mean("x", 1.0, step=2**63), "fits 64 bits"),
        (lambda: stats.mean("x", 1.0, at=1.6e12), "1900 to 2200"),
        (lambda: stats.mean("x" * 251, 1.0), "1 to 250 characters"),
        (lambda: stats.mean(["x"], 1.0), "is a string"),
        (lambda: stats.pandas(run, "x", rule="1us"), "bins, and the limit is"),
        (lambda: stats.pandas(run, "x", rule="soon"), "A rule is a time"),
        (lambda: stats.pandas(run, "x", by="step"), "logged without step"),
        (lambda: stats.pandas(run, "x", "μ", None), "no field 'μ'"),
        (lambda: stats.pandas(run, "y"), "no channel 'y'; it has 'x'"),
    ]:
        with pytest.raises(TrackingError, match=complaint):
            call()
    assert list(stats.channels(run)) == ["x"] and len(stats.records(run, "x")) == 1


def test_logging_needs_a_run_or_an_explicit_none():
    with pytest.raises(TrackingError, match="No run to log to"):
        stats.mean("x", 1.0)
    with stats.to_run(None):
        stats.mean("x", 1.0)


def test_names_come_back_as_given_and_stay_in_the_run(run, tmp_path):
    names = ["win@1 (vs x)", "a", "a/b", "Loss", "loss", "../x", "μ", ".", "/", "a\nb\0", "é" * 250]
    for i, name in enumerate(names):
        stats.last(name, i)
    assert set(stats.channels(run)) == set(names)
    assert [stats.pandas(run, name, rule=None).item() for name in names] == list(range(len(names)))
    written = list(tmp_path.rglob("*.bin"))
    assert {path.parent.parent for path in written} == {files.path(run, "stats")}
    assert len({str(path.parent).lower() for path in written}) == len(names)


def test_more_channels_than_open_files(run):
    for step in range(2):
        for i in range(300):
            stats.last(f"c{i}", float(step + i))
    assert all(stats.pandas(run, f"c{i}", rule=None).tolist() == [i, i + 1] for i in range(300))
    assert len(list(files.path(run).rglob("*.bin"))) == 300


def log_steps(run, steps, value, **options):
    with stats.to_run(run, **options):
        for step in steps:
            stats.mean("loss", value, step=step)


def test_resuming_gives_one_value_per_step_the_new_one():
    log_steps(run := runs.new_run(), range(101), 1.0)
    log_steps(run, range(60, 81), 2.0)
    curve = stats.pandas(run, "loss", rule=None, by="step")
    assert list(curve.items()) == [(s, 2 if 60 <= s <= 80 else 1) for s in range(101)]
    log_steps(run, [71], 3.0, resume_step=70)
    assert stats.pandas(run, "loss", by="step").tolist() == [1] * 60 + [2] * 11 + [3]
    assert stats.pandas(run, "loss", rule=50, by="step").to_dict() == {0: 1, 50: 35 / 22}
    assert len(stats.records(run, "loss", superseded=True)) == 123


def test_writers_that_overlap_all_keep_their_steps(run):
    stats.mean("loss", 1.0, step=0)
    log_steps(run, [0], 3.0)
    assert stats.pandas(run, "loss", by="step").tolist() == [2]


def test_replace_swaps_one_sources_records_only(run):
    stats.mean_std("elo", 1, 1, at=at(5))
    stats.replace(run, "elo", "mean_std", [(at(1), 1, (2, 1)), (at(9), 2, (3, 1))], source="a")
    stats.replace(run, "elo", "mean_std", [(at(7), 1, (4, 1))], source="a")
    assert stats.pandas(run, "elo", "mu", None).tolist() == [1, 4]


def test_compare_lines_runs_up():
    first, second, bare = (dated_run(description="main/3") for _ in range(3))
    log_steps(first, [0, 1, 1], 1.0)
    log_steps(second, [1, 2], 2.0)
    with pytest.warns(UserWarning, match=bare):
        frame = stats.compare("main/*", "loss", rule=None, by="step")
    assert frame.index.tolist() == [0, 1, 1, 2]
    same(frame[[first, second]].T, [[1, 1, 1, nan], [nan, 2, nan, 2]])
    with pytest.raises(NotFoundError):
        stats.compare([bare], "loss")


def test_deferred_tensors_are_fetched_once_with_the_value_they_had(run, monkeypatch):
    fetches = []
    for method in ("item", "tolist", "__float__"):
        real = getattr(torch.Tensor, method)
        monkeypatch.setattr(torch.Tensor, method, lambda t, real=real: fetches.append(1) or real(t))
    total = torch.zeros(())
    with pytest.raises(ZeroDivisionError), stats.defer():
        for _ in range(5):
            stats.mean("x", total.add_(1))
        with pytest.raises(TrackingError, match="is a mean"):
            stats.max("x", total)
        assert not fetches
        raise ZeroDivisionError
    assert len(fetches) == 1 and stats.pandas(run, "x", rule=None).tolist() == [1, 2, 3, 4, 5]


def test_a_torn_record_is_ignored_and_damage_is_named(run):
    for i in range(4):
        stats.last("x", i)
    (path,) = files.path(run).rglob("*.bin")
    sound = path.read_bytes()
    path.write_bytes(sound[:-5])
    assert stats.pandas(run, "x", rule=None).tolist() == [0, 1, 2]
    path.write_bytes(b"\x7f" * 24 + sound[24:] + bytes(48))
    with pytest.warns(DamageWarning, match=f"3 damaged records in .*{path.name}"):
        assert stats.pandas(run, "x", rule=None).tolist() == [1, 2, 3]


def test_threads_share_a_run_or_have_their_own(run):
    own, barrier = [runs.new_run() for _ in range(3)], threading.Barrier(7)

    def log(value):
        barrier.wait()
        for _ in range(200):
            stats.last("x", value)

    def log_alone(i):
        with stats.to_run(own[i]):
            log(float(i))

    threads = [threading.Thread(target=log_alone, args=(i,)) for i in range(3)]
    threads += [threading.Thread(target=log, args=(9.0,)) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert stats.pandas(run, "x", rule=None).tolist() == [9] * 800
    assert all(stats.pandas(own[i], "x", rule=None).tolist() == [i] * 200 for i in range(3))


def test_resuming_works_while_an_old_writer_still_looks_alive(run):
    for step in range(5):
        stats.mean("loss", 1.0, step=step)
    with stats.to_run(run, resume_step=2):
        log_steps(run, [3], 2.0, resume_step=2)  # another rank, which joins
        stats.mean("loss", 4.0, step=3)
    stats.mean("loss", 5.0, step=9)
    assert stats.pandas(run, "loss", by="step").to_dict() == {0: 1, 1: 1, 2: 1, 3: 3, 9: 5}


def test_a_helper_hides_nothing_and_leaves_the_status():
    with pytest.raises(ZeroDivisionError), stats.to_run(run := runs.new_run()):
        stats.mean("loss", 1.0, step=0)
        raise ZeroDivisionError
    log_steps(run, [0], 3.0, helper=True)
    assert runs.status(run) == "failed" and stats.pandas(run, "loss", by="step").tolist() == [2]


@pytest.mark.parametrize("kind", sorted({*FIELDS, "quantiles"} - {"line"}))
def test_every_kind_shows_a_nan_that_it_does_not_recover_from(run, kind):
    def log(step, x):
        values = {"mean_std": (x, 1), "quantiles": ([x, x],), "histogram": ([x],)}.get(kind, (x,))
        getattr(stats, kind)("x", *values, step=step, at=at(61 + 20 * step))

    def nans():
        field = {"quantiles": "0"}.get(kind)
        by_time = stats.compare(run, "x", field)[run].iloc[1:]
        by_step = stats.compare(run, "x", field, 3, by="step")[run]
        assert by_time.isna().tolist() == by_step.isna().tolist()
        return by_step.isna().tolist()

    for step, x in enumerate([1, nan, 2, 3, 4, nan, nan, nan, nan]):
        log(step, x)
    assert nans() == [False, True, True]
    log(9, 5), log(10, 6)
    assert nans() == [False, kind in ("last", "silent"), True, False]


def test_a_mean_of_no_values_is_no_nan_and_no_recovery(run):
    for step, (total, count) in enumerate([(3, 2), (nan, 0), (0, 0)]):
        stats.mean("x", total, count=count, step=step)
    assert stats.pandas(run, "x", rule=9, by="step").tolist() == [1.5]
    assert stats.points(run, "x")["value"].tolist() == [1.5]
    stats.mean("x", nan, step=3), stats.mean("x", 0, count=0, step=4)
    same(stats.pandas(run, "x", rule=9, by="step"), [nan])


def test_a_tournaments_rating_hides_no_other_step_that_shares_its_time(run):
    stats.mean_std("elo-reference", 1, 0.1, step=10, at=at(5))
    stats.mean_std("elo-reference", 2, 0.1, step=20, at=at(5))
    stats.mean_std("elo-reference", 3, 0.1, at=at(5))
    stats.replace(run, "elo-reference", "mean_std", [(at(5), 10, (9, 0.1))], source="tournament")
    assert stats.records(run, "elo-reference")["μ"].tolist() == [9, 2]


def test_a_channel_that_diverges_shows_it(run):
    for step, value in enumerate([2, 1, nan, nan]):
        stats.last("x", value, step=step, at=at(60 * step))
    for by in ("time", "step"):
        same(stats.pandas(run, "x", by=by), [2, 1, nan, nan])


def test_steps_keep_records_in_order_when_the_clock_steps_back():
    run, seconds = dated_run(), [10, 130, 20, 30, 5]
    for steps in ([0, 1, 2, 3], [4]):  # the second attempt's machine is further behind
        with stats.to_run(run):
            for step in steps:
                stats.last("x", step, step=step, at=at(seconds[step]))
                stats.rate("r", 60, step=step, at=at(seconds[step]))
    assert stats.pandas(run, "x").tolist() == [0, 0, 4]
    assert stats.pandas(run, "x", rule=None).tolist() == [0, 1, 2, 3, 4]
    assert stats.pandas(run, "x", by="step", rule=3).tolist() == [2, 4]
    assert stats.records(run, "x")["at"].tolist() == [at(s) for s in seconds]
    assert stats.pandas(run, "r").iloc[0] == 4


def test_a_bin_of_steps_ends_at_its_highest_step(run):
    for step in (1, 9, 4):
        stats.last("x", step, step=step)
    assert stats.pandas(run, "x", by="step", rule=10).tolist() == [9]


def test_records_with_no_step_stay_in_order_when_the_clock_steps_back(run, monkeypatch):
    for value, behind in [(1.0, 0), (2.0, 0), (3.0, 3600), (4, 7200)]:
        monkeypatch.setattr(
            "tracking.stats._writing.time_ns", lambda behind=behind: time.time_ns() - behind * 10**9
        )
        stats.last("x", value)
    assert stats.pandas(run, "x", rule=None).tolist() == [1, 2, 3, 4]


def test_unsorted_quantiles_are_read_as_a_sample(run):
    sample = [7, -1, 3, 9, 4]
    stats.quantiles("q", sample, step=0)
    stats.quantiles("q", [5, nan, 4, 2, 1], step=1)
    expected = [np.percentile(sample, [0, 25, 50, 75, 100]), [1, nan, 2, 4, 5]]
    for rule in (None, 1):
        same(stats.pandas(run, "q", rule=rule, by="step"), expected)


STEPS = st.none() | st.integers(-2, 9)


@pytest.mark.slow
@given(st.lists(st.tuples(STEPS, st.lists(STEPS, max_size=8), st.lists(STEPS, max_size=3))))
def test_attempts_hide_what_a_plain_reading_of_the_rules_hides(attempts):
    run, everything = runs.new_run(), []
    with stats.to_run(run):
        stats.last("x", -1)
    for number, (resume_step, steps, helpers) in enumerate(attempts):
        for part, options in [(steps, {"resume_step": resume_step}), (helpers, {"helper": True})]:
            with stats.to_run(run, **options):
                for step in part:
                    stats.last("x", len(everything), step=step)
                    everything.append((number, step))

    def shows(number, step):
        return step is None or not any(
            step in steps + helpers or (resume_step is not None and step > resume_step)
            for resume_step, steps, helpers in attempts[number + 1 :]
        )

    expected = [i for i, record in enumerate(everything) if shows(*record)]
    assert sorted(stats.records(run, "x").x) == [-1, *expected]


@pytest.mark.parametrize(
    "pattern", ["stats/*/channel.json", "writers/*.resume", "writers/*.running"]
)
def test_a_damaged_channel_or_writer_file_is_named(pattern):
    log_steps(run := runs.new_run(), [1, 2], 1.0)
    log_steps(run, [2], 2.0, resume_step=1)
    (ended,) = files.path(run).glob("writers/0002-*")
    ended.rename(ended.with_suffix(".running"))
    (path,) = files.path(run).glob(pattern)
    wrong = (
        b'{"name": %s, "kind": "mean", "fields": ["a", "b"], "step": %s, "until": null, "host": 1}'
    )
    values = (b"1e999", b'"1"', b"null", b"[]", b"9" * 30)
    damage = [b"", path.read_bytes()[:-9], b"\xff\0\x9c", b"[]", b"7", b"null", b"[" * 100_000]
    for data in damage + [wrong % (value, value) for value in values]:
        path.write_bytes(data)
        with warnings.catch_warnings(record=True, action="always") as caught:
            try:
                runs.status(run), stats.channels(run), stats.pandas(run, "loss", by="step")
            except DamagedError as error:
                assert str(path) in str(error)
        assert caught and all(
            w.category is DamageWarning and str(path) in str(w.message) for w in caught
        )


@pytest.mark.parametrize("kind", ["last", "mean", "std", "cumsum", "rate", "duty", "timeaverage"])
def test_a_channel_with_no_sound_record_reads_as_empty(run, kind):
    getattr(stats, kind)("x", 1, step=1)
    (path,) = files.path(run).rglob("*.bin")
    for data in (b"", b"torn", b"garbage!" * 12):
        path.write_bytes(data)
        with warnings.catch_warnings(record=True, action="always") as caught:
            for options in ({}, {"rule": None}, {"by": "step"}, {"by": "step", "rule": None}):
                assert stats.pandas(run, "x", **options).empty
                assert stats.compare(run, "x", **options).empty
        assert [str(path) in str(w.message) for w in caught] == [True] * 8 * (len(data) > 4)
