import pandas as pd
import pytest

from arena import _labels


def labels(*params, descriptions=None, suffixes=None):
    suffixes = suffixes or ["hex3"] * len(params)
    names = [f"20260101-000000-{i}bcdef0123-{suffix}" for i, suffix in enumerate(suffixes)]
    table = pd.DataFrame({"params": params, "description": descriptions or "main/3"}, names)
    return list(_labels.of_runs(table).values())


@pytest.mark.parametrize(
    ("params", "expected"),
    [
        ([{"width": 8, "lr": 0.1}, {"width": 8, "lr": 0.01}], ["lr=0.1", "lr=0.01"]),
        ([{"seed": 1, "lr": 0.1}, {"seed": 2, "lr": 0.2}], ["lr=0.1", "lr=0.2"]),
        (
            [{"seed": 1, "lr": 1.0}, {"seed": 2, "lr": 1}, {"seed": 1}],
            ["lr=1 seed=1", "lr=1 seed=2", "lr=none seed=1"],
        ),
        ([{"model": {"width": 8}}, {"model": {"width": 16}}], ["width=8", "width=16"]),
        ([{"lr": 0.123456}, {"lr": 0.234567}], ["lr=0.123", "lr=0.235"]),
        ([{"lr": 0.123456}, {"lr": 0.123457}], ["lr=0.123456", "lr=0.123457"]),
        ([{"lr": 1}, {"lr": 1}, {"lr": 2}], ["lr=1 (0bcdef)", "lr=1 (1bcdef)", "lr=2"]),
        ([{"out": "/a" * 20}, {"out": "/b" * 20}], ["0bcdef", "1bcdef"]),
        ([{"lr": 1}], ["main/3"]),
    ],
)
def test_runs_are_labelled_by_what_differs(params, expected):
    assert labels(*params) == expected


def test_runs_with_the_same_params_go_by_description_or_name():
    assert labels({}, {}, descriptions=["old", "new"]) == ["old", "new"]
    assert labels({}, {}, suffixes=["tuesday", "friday"]) == ["tuesday", "friday"]
    assert labels({}, descriptions=[""]) == ["hex3"]


def test_nodes_are_named_only_where_a_run_has_several():
    found = _labels.of_snapshots([("a", 0, 8), ("a", 0, 64), ("b", 3, 16)], {"a": "A", "b": "B"})
    assert found == ["A #0@8", "A #0@64", "B #3"]
