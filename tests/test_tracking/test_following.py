"""A channel that is followed as it grows gives the points that a fresh reading does."""

import contextlib
import math

import numpy as np
import pytest
from following import Reader

from tracking import DamageWarning, files, runs, stats
from tracking.stats._reading import read_last_value

CALLS = {
    **dict.fromkeys(["mean", "last", "max", "cumsum"], lambda x: (x,)),
    "mean_std": lambda x: (x, 0.5),
    "maxrate": lambda x: (abs(x) + 1,),
    "quantiles": lambda x: ([x, x + 1, x + 3],),
    "histogram": lambda x: ([x, 2 * x],),
}


@pytest.mark.parametrize("steps", ["rising", "repeated", "none"])
@pytest.mark.parametrize("kind", CALLS)
def test_records_that_follow_on_are_read_once(kind, steps):
    rng, run = np.random.default_rng(0), runs.new_run()
    reader = Reader(run)
    with stats.to_run(run):
        for i in range(150):
            step = {"rising": i, "repeated": i // 3, "none": None}[steps]
            value = math.nan if i % 41 == 40 else rng.normal()
            getattr(stats, kind)("x", *CALLS[kind](value), step=step)
            if rng.random() < 0.1:
                reader.check()
    reader.check()
    assert reader.restarts == 0 and reader.follower.read() is None


@pytest.mark.parametrize("kind", ["rate", "period", "duty", "std", "timeaverage"])
def test_a_kind_that_needs_stretches_is_read_afresh_only_as_it_doubles(kind):
    rng, run = np.random.default_rng(0), runs.new_run()
    reader, began = Reader(run), runs.pandas()["_created"].iloc[0].timestamp()
    with stats.to_run(run):
        for i in range(1000):
            getattr(stats, kind)("x", rng.random(), step=i, at=began + i + rng.random())
            if i in (0, 10, 399):  # by when it has doubled
                reader.check()
            elif i > 400 and i % 9 == 0:
                assert reader.read()["step"][-1] == i
            if i == 499:  # whose stretches are as long as they were at 399
                reader.check()
    assert reader.restarts == 3 and len(reader.read()["value"]) <= 400


def test_a_rate_of_two_writers_is_steady_and_so_is_one_from_before_the_run_began():
    with stats.to_run(run := runs.new_run()):
        began = runs.pandas()["_created"].iloc[0].timestamp()
        for i in range(250):
            for lag in (0, 0.1):
                stats.rate("x", 10, step=i, at=began + i + 1 + lag)
            stats.rate("early", 10, at=began - 3600 + i)
    assert stats.points(run, "x")["value"] == pytest.approx(20, rel=0.1)
    assert read_last_value(run, "early") == pytest.approx(10, rel=0.01)


def test_the_last_value_is_the_one_logged_last():
    run = runs.new_run()
    for steps, value in [(range(100), math.nan), ([50, 50, 51, 51], 0.5)]:
        with stats.to_run(run):
            for step in steps:
                stats.mean("x", value, step=step)
    assert read_last_value(run, "x") == 0.5


def test_two_writers_a_few_steps_apart_are_joined():
    run = runs.new_run()
    reader = Reader(run)
    with stats.to_run(run):
        for start in range(0, 100, 10):
            for step in range(start, start + 10):
                stats.mean("x", 1, step=step)
            reader.check()
            for step in range(start, start + 10):
                stats.mean("x", 3, step=step)
    assert list(reader.read()["value"]) == [2] * 100 and reader.restarts == 0


@pytest.mark.parametrize("seed", range(12))
def test_whatever_changes_earlier_points_is_seen(seed):
    rng, run, step = np.random.default_rng(seed), runs.new_run(), 0
    reader = Reader(run)
    with contextlib.ExitStack() as stack:
        stack.enter_context(stats.to_run(run))
        for event in [
            "log",
            *rng.choice(["log", "back", "resume", "again", "publish", "bare"], 14),
        ]:
            if event in ("back", "resume", "again"):
                step = int(rng.integers(step + 1))
            if event in ("resume", "again"):
                stack.close()
                stack.enter_context(
                    stats.to_run(run, resume_step=step if event == "resume" else None)
                )
                reader.check()
            if event == "publish":
                stats.replace(run, "x", "mean", [(None, step, (rng.normal(), 1))], source="other")
            if event == "bare" and seed % 3 == 0:
                stats.mean("x", 7)
            for _ in range(2):
                for _ in range(rng.integers(1, 30)):
                    stats.mean("x", rng.normal(), step=(step := step + 1))
                reader.check()


def test_a_record_that_is_half_written_or_damaged_and_a_line():
    with stats.to_run(run := runs.new_run()):
        stats.mean("x", 1, step=0), stats.mean("x", 2, step=1)
    (path,) = files.path(run, "stats").glob("*/*.bin")
    whole, reader = path.read_bytes(), Reader(run)
    for size, values in [(10, []), (40, [1]), (50, [1]), (64, [1, 2]), (32, [1])]:
        path.write_bytes(whole[:size])
        assert list(reader.read()["value"]) == values
    path.write_bytes(whole + bytes(32))
    with pytest.warns(DamageWarning, match="1 damaged record"):
        assert list(reader.read()["value"]) == [1, 2]

    reader = Reader(run, "curve")
    with stats.to_run(run):
        for ys in ([1, 2], [3, 4]):
            stats.line("curve", [0, 1], ys)
            assert list(reader.read()["value"]) == ys
