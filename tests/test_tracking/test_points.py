"""`stats.points`, which reads any kind of channel as one curve."""

import datetime

import numpy as np
import pytest

from tracking import NotFoundError, runs, stats

pytestmark = pytest.mark.usefixtures("quick_runs")

START = datetime.datetime(2024, 5, 1, tzinfo=datetime.UTC)


@pytest.fixture
def run():
    with stats.to_run(run := runs.new_run(_created=START.isoformat())):
        yield run


def at(seconds):
    return START + datetime.timedelta(seconds=seconds)


def points(run, *args):
    return {key: values.tolist() for key, values in stats.points(run, *args).items()}


def test_a_point_is_a_record_with_its_time_and_step(run):
    stats.mean("loss", 6, count=3, step=10, at=at(1.5))
    stats.mean("loss", 1, at=at(4))
    found = stats.points(run, "loss")
    assert found["time"].tolist() == [1.5, 4] and found["value"].tolist() == [2, 1]
    assert found["step"][0] == 10 and np.isnan(found["step"][1])


def test_a_kind_with_several_fields_gives_its_centre_or_the_one_asked_for(run):
    stats.mean_std("score", 2, 0.5, step=1, at=at(1))
    stats.histogram("weights", [1, 2, 6], step=1)
    assert points(run, "score") == {"time": [1], "step": [1], "value": [2], "stderr": [0.5]}
    assert points(run, "score", "sigma") == {"time": [1], "step": [1], "value": [0.5]}
    assert points(run, "weights")["value"] == [3] and points(run, "weights", "max")["value"] == [6]
    for names in (["score", "max"], ["scor"]):
        with pytest.raises(NotFoundError, match=names[-1]):
            stats.points(run, *names)


def test_a_rate_has_a_point_for_each_stretch(run):
    for i in range(1, 1001):
        stats.rate("samples", 6, step=i, at=at(2 * i))
    found = points(run, "samples")
    assert len(found["value"]) == 50 and found["step"][-1] == 1000
    assert found["value"] == pytest.approx([3] * len(found["value"]))
