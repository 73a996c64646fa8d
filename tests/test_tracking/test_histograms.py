"""Histograms, against NumPy's answers."""

import json
import math

import numpy as np
import pytest
import torch

from tracking import TrackingError, files, runs, stats
from tracking._cli import listing
from tracking.jobs import _health, _results
from tracking.stats import _counting

pytestmark = pytest.mark.usefixtures("quick_runs")

NORMAL = np.random.default_rng(0).normal(3, 2, 1000)
CASES = {
    "normal": NORMAL,
    "on the edges": np.linspace(-0.7, 0.3, 129),
    "not finite": np.array([1, np.nan, 2.5, np.inf, -np.inf, 7]),
    "far from zero": 1e9 + NORMAL,
}
FORMS = {
    "list": np.ndarray.tolist,
    "array": lambda x: x[:, None],
    "tensor": lambda x: torch.tensor(x, requires_grad=True),
    "tensors": lambda x: list(torch.tensor(x).tensor_split(3)),
    "nested": lambda x: [x[:1], [tuple(x[1:])]],
}


def logged(*calls, name="h"):
    with stats.to_run(run := runs.new_run()):
        for step, values in enumerate(calls):
            stats.histogram(name, values, step=step)
    return run


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_records_are_numpys(form, monkeypatch):
    monkeypatch.setattr(_counting, "_CHUNK", 300)
    records = stats.records(logged(*map(form, CASES.values())), "h").to_dict("records")
    for record, values in zip(records, CASES.values(), strict=True):
        finite = values[np.isfinite(values)]
        counts, edges = np.histogram(finite, 64)
        assert record["counts"].tolist() == counts.tolist()
        assert record["edges"].tolist() == edges.tolist()
        assert record["nonfinite"] == len(values) - len(finite)
        assert [record["mean"], record["std"]] == pytest.approx([finite.mean(), finite.std()])


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_empty_constant_and_extreme_values(form):
    cases = [], [np.nan, np.inf], [0.1] * 7, [-1.7e308, 1e306, 1.7e308]
    run = logged(*(form(np.array(values)) for values in cases))
    empty, unusable, constant, wide = stats.records(run, "h").to_dict("records")
    assert not empty["counts"].any() and np.isnan(empty["edges"]).all()
    assert not unusable["counts"].any() and unusable["nonfinite"] == 2
    assert constant["counts"][-1] == 7 and set(constant["edges"]) == {0.1} and constant["std"] == 0
    assert np.flatnonzero(wide["counts"]).tolist() == [0, 32, 63]
    table = stats.pandas(run, "h", by="step")
    assert table["count"].tolist() == [0, 0, 7, 3] and table["50"][2] == 0.1
    assert table.loc[:1, "mean":].isna().all(axis=None)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.int8, torch.bool])
def test_a_deferred_tensor_is_counted_as_it_was(dtype):
    values = torch.tensor(NORMAL).clamp(min=0).to(dtype)
    expected = np.histogram(values.double().numpy(), 64)[0]
    with stats.to_run(run := runs.new_run()), stats.defer():
        stats.histogram("h", values)
        values.zero_()
        assert stats.records(run, "h").empty and stats.pandas(run, "h").empty
    assert stats.records(run, "h")["counts"].iloc[0].tolist() == expected.tolist()


def test_counting_a_tensor_reads_none_of_its_values():
    called, values = set(), torch.ones(5, 5)

    class Watching(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            called.add(function.__name__)
            return function(*args, **kwargs or {})

    with stats.to_run(runs.new_run()), stats.defer(), Watching():
        stats.histogram("h", values)
    waiting = {"item", "tolist", "cpu", "numpy", "__bool__", "__float__", "nonzero", "bincount"}
    assert "bucketize" in called and not called & waiting


def test_a_bin_pools_its_values():
    calls = [NORMAL, NORMAL[:300] * 3 - 9, np.array([np.nan]), np.full(200, 4.0), NORMAL + 50]
    run = logged(*calls)
    table = stats.pandas(run, "h", by="step", rule=4)
    for (_, row), pool in zip(table.iterrows(), [calls[:4], calls[4:]], strict=True):
        x = np.concatenate(pool)
        x = x[np.isfinite(x)]
        exact = row[["count", "mean", "std", "min", "max"]].tolist()
        assert exact == pytest.approx([len(x), x.mean(), x.std(), x.min(), x.max()])
        for p in (5, 25, 50, 75, 95):
            assert row[str(p)] == pytest.approx(np.percentile(x, p), abs=0.2)
    assert table["nonfinite"].tolist() == [1, 0]
    assert stats.pandas(run, "h", "count", rule="1ms").sum() == 2500
    assert stats.compare(run, "h", by="step")[run][4] == pytest.approx(NORMAL.mean() + 50)


def test_replace_counts_each_rows_values():
    run = runs.new_run()
    rows = [(None, 1, NORMAL), (None, 2, torch.tensor([1.0, 3.0]))]
    stats.replace(run, "h", "histogram", rows, source="mine")
    assert stats.pandas(run, "h", "mean", by="step").tolist() == pytest.approx([NORMAL.mean(), 2])


@pytest.mark.parametrize(
    "values", ["12", None, [1, "2"], {1: 2}, np.array(["1"]), np.array([1j]), torch.tensor([1j])]
)
def test_what_is_not_numbers_is_refused(values):
    with pytest.raises(TrackingError, match="Channel 'h' takes"):
        logged(values)


def test_summaries_know_the_kind():
    from arena import analysis

    run = logged([], [1, 3], name="loss")
    assert listing.summarize_channels(run)["last"][0] == "mean 2, std 1, 1 to 3"
    assert "loss: 2" in repr(analysis.live(run))
    assert "loss" not in _results._read_measures(run, {})
    assert not list(_health._describe_divergences(files.path(run)))
    run = logged([1], [math.inf, 2], name="loss")
    assert listing.summarize_channels(run)["last"][0].endswith("2 to 2, 1 not finite")
    assert "at step 1" in next(_health._describe_divergences(files.path(run)))


def test_lists_and_files_need_no_heavy_library(python):
    code = (
        "import json, sys; from tracking import files, runs, stats\n"
        "with stats.to_run(run := runs.new_run()): stats.histogram('h', range(5))\n"
        "files.add(run, 'a.txt', 'a'); files.get(run, 'a.txt'); print(json.dumps([*sys.modules]))"
    )
    loaded = set(json.loads(python("-c", code, fresh=True).stdout))
    assert not loaded & {"numpy", "pandas", "torch", "matplotlib", "PIL"}
    assert stats.pandas(-1, "h", "mean").iloc[-1] == 2
