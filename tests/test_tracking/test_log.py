import collections
import os
import threading

import numpy as np
import pytest
import torch
from matplotlib import pyplot as plt
from PIL import Image

from tracking import TrackingError, files, runs, stats

pytestmark = pytest.mark.usefixtures("quick_runs")


@pytest.fixture
def run():
    with stats.to_run(name := runs.new_run()):
        yield name


def curve(run, name):
    records = stats.records(run, name)
    assert (records["count"] == 1).all()
    return list(zip(records["step"], records["total"], strict=True))


def test_numbers_of_every_type_and_nesting(run):
    pair = collections.namedtuple("Pair", "low high")
    weight = torch.tensor(3.0, requires_grad=True)
    given = {"int": 2, "bool": True, "np": np.float32(0.5), "np_bool": np.True_, "none": None}
    given |= {"grad": weight * 2, "one": torch.tensor([[7]]), "bf16": weight.bfloat16(), "no": []}
    given |= {"val": {"acc": 0.25, 3: {"f1": np.array(4)}, "no": {}}, "pair": pair(8, 9)}
    given |= {"heads": [{"kl": 1.5}, {"kl": 2.5}]}
    for step in (np.int64(5), torch.tensor(6)):  # the second finds the channels open
        stats.log(given, step=step)
    expected = {"int": 2, "bool": 1, "np": 0.5, "np_bool": 1, "grad": 6, "one": 7, "bf16": 3}
    expected |= {"val/acc": 0.25, "val/3/f1": 4, "pair/low": 8, "pair/high": 9}
    expected |= {"heads/0/kl": 1.5, "heads/1/kl": 2.5}
    found = {name: curve(run, name) for name in stats.channels(run)}
    assert found == {name: [(5, x), (6, x)] for name, x in expected.items()}


def test_calls_are_counted_and_a_resumed_run_counts_on():
    with stats.to_run(run := runs.new_run()):
        for x, step in enumerate([None, None, 10, None, 4, None]):
            stats.log({"x": x}, step)
    with stats.to_run(run):
        stats.log({"x": 6})
    assert [step for step, _ in curve(run, "x")] == [0, 1, 10, 11, 4, 12, 13]
    with stats.to_run(run, resume_step=1):
        stats.log({"x": 7})
    assert curve(run, "x") == [(0, 0), (1, 1), (2, 7)]


def test_steps_are_counted_as_wandb_counts_them(run):
    rng, current = np.random.default_rng(0), 0
    for i in range(100):
        step = rng.choice([None, None, current, current + 7])
        commit = rng.choice([None, None, True, False])
        stats.log({str(i): i}, step, commit=commit)
        current = step or current
        assert curve(run, str(i)) == [(current, i)]
        current += bool(commit or (commit is None and step is None))


def test_a_call_with_no_step_joins_the_last_but_never_averages_a_name():
    run = runs.new_run()
    for attempt, first in enumerate((0, 1)):
        with stats.to_run(run):
            for i in range(first, 3):
                stats.log({"loss": i}, step=100 * i), stats.log({"val": 10 * attempt + i})
    assert curve(run, "val") == [(0, 0), (100, 11), (200, 12)]
    with stats.to_run(run):
        stats.log({"a": {"b": 1}}, step=300), stats.log({"c": 1}, step=300)
        stats.log({"a/b": 2}, commit=False), stats.log({"a/b": 3})
    assert curve(run, "a/b") == [(300, 1), (301, 2), (302, 3)]


def test_threads_never_take_one_step_twice(run):
    work = [
        threading.Thread(target=lambda: [stats.log({"x": 1.0}) for _ in range(500)])
        for _ in range(4)
    ]
    [thread.start() for thread in work]
    [thread.join() for thread in work]
    assert sorted(stats.records(run, "x")["step"]) == list(range(2000))


def test_lists_and_vectors_are_histograms_even_when_one_is_left(run):
    values = np.random.default_rng(0).normal(size=50)
    for given in (values, torch.tensor(values, requires_grad=True), values.tolist(), values[:1]):
        stats.log({"h": given})
    *whole, one = stats.records(run, "h")["counts"]
    assert np.array_equal(whole, [np.histogram(values, 64)[0]] * 3) and one.sum() == 1


def test_pictures_come_back_pixel_for_pixel(run):
    pixels = np.random.default_rng(0).integers(0, 256, (5, 6, 3), dtype=np.uint8)
    chw = torch.tensor(pixels).permute(2, 0, 1)
    given = {"hwc": pixels, "float": pixels / 255, "chw": chw, "layer.c": Image.fromarray(pixels)}
    given |= {"grad": (chw / 255).requires_grad_(), "batch": [chw, chw]}
    figure = plt.figure(figsize=(1, 2), dpi=10)
    stats.log(given | {"figure": figure, "plt": plt, "grey": chw[:1]}, step=3)
    plt.close(figure)

    def read(name):
        with Image.open(files.get(run, name, step=3)) as image:
            return np.asarray(image)

    for name in ("hwc", "float", "chw", "layer.c", "grad", "batch/0", "batch/1"):
        assert np.array_equal(read(name), pixels)
    assert np.array_equal(read("grey"), pixels[..., 0])
    assert read("figure").shape == read("plt").shape == (20, 10, 4)


def test_text_is_stored_when_it_changes_and_may_share_a_name_with_numbers(run):
    for value in ("warm", "warm", "cool", 0.5, "warm", "warm"):
        stats.log({"phase": value})
    found = [(file.step, file.path.read_text()) for file in files.ls(run)["file"]]
    assert found == [(0, "warm"), (2, "cool"), (4, "warm")] and curve(run, "phase") == [(3, 0.5)]


LOOP = {}
LOOP["again"] = LOOP


@pytest.mark.parametrize(
    ("bad", "complaint"),
    [
        ({"x": object()}, "'x': Its type, object, cannot"),
        ({"x": torch.ones(2, 2)}, r"'x': Its shape \(2, 2\) .* x.flatten\(\)"),
        ({"x": np.ones((3, 3))}, r"'x': Its shape .* x\[\.\.\., None\] for a grey"),
        ({"x": [[1, 2], [3, 4]]}, "'x': It is a list of lists"),
        ({"x": np.full((3, 5, 5), 2.0)}, "'x': An image's floats go from 0 to 1"),
        ({"x": [1, "a"]}, "'x': .* takes a number"),
        ({"first": {}, "x": 1j, "y": 10**400}, r"'x' \(and 'y'\): .* takes a number"),
        ({"open": 10**400}, "'open': .* takes a number"),
        ({"open": [1, 2]}, "'open': .* is a mean, so it cannot take a histogram"),
        ({"lr": 0.5}, "'lr': .* is a last"),
        ({"a": {"b": 2}}, "'a/b': Two values have that name"),
        ({None: 1}, "'None': A key is text"),
        ({"": 1}, "'': A channel's name"),
        ({"x": LOOP}, "'x/again': It contains itself"),
    ],
)
def test_a_bad_value_is_named_and_the_others_are_logged(run, bad, complaint):
    stats.last("lr", 1.0)
    stats.log({"open": 0.0, "a/b": 0.0}, step=0)
    with pytest.raises(TrackingError, match=f"^Logged all but {complaint}"):
        stats.log({"a/b": 1.0} | bad | {"z": 3, "note": "kept"}, step=1)
    assert curve(run, "a/b") == [(0, 0), (1, 1)] and curve(run, "z") == [(1, 3)]
    assert curve(run, "open") == [(0, 0)] and list(files.ls(run)["name"]) == ["note"]
    assert list(stats.channels(run)) == ["a/b", "lr", "open", "z"]


def test_a_call_that_can_log_nothing_is_refused(root):
    with pytest.raises(TrackingError, match=r"call `runs.start\(\)` first"):
        stats.log({"x": 1})
    with stats.to_run(None):
        stats.log({"x": 1, "text": "a", "h": [1, 2]})
        with pytest.raises(TrackingError, match="takes a dict, not a str"):
            stats.log("x", 1)
        with pytest.raises(TrackingError, match="A step is a whole number"):
            stats.log({"x": 1}, step=0.5)
    assert not root.exists()


def test_a_gpu_is_waited_for_once_a_call_or_once_a_deferred_block(run):
    fetches = []

    class OnGpu(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            if function.__name__ in ("item", "tolist", "cpu", "__float__", "__bool__"):
                fetches.append(function)
            elsewhere = function == torch.Tensor.is_cpu.__get__
            return False if elsewhere else function(*args, **kwargs or {})

    x = torch.zeros(())
    with OnGpu():
        for _ in range(2):
            stats.log({"a": x.add_(1), "b": {"c": x * 2}})
        assert len(fetches) == 2
        with stats.defer():
            for _ in range(2):
                stats.log({"a": x.add_(1), "b": {"c": x * 2}})
            assert len(fetches) == 2
    assert len(fetches) == 3 and curve(run, "a") == [(0, 1), (1, 2), (2, 3), (3, 4)]


def test_more_channels_than_stay_open(run):
    before = len(os.listdir("/dev/fd"))
    for step in range(3):
        stats.log({str(i): float(i + step) for i in range(200)})
    assert len(os.listdir("/dev/fd")) <= before + 128
    for i in (0, 127, 128, 199):
        assert curve(run, str(i)) == [(step, i + step) for step in range(3)]
