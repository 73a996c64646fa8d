from types import SimpleNamespace

import fields
import pandas as pd
import pytest

from arena import _labels, ratings
from arena.tournament import standings


def labels(*params, descriptions=None, suffixes=None):
    suffixes = suffixes or ["hex3"] * len(params)
    names = [f"20260101-000000-{i}bcdef0123-{suffix}" for i, suffix in enumerate(suffixes)]
    table = pd.DataFrame({"params": params, "description": descriptions or "main/3"}, names)
    return list(_labels.label_runs(table).values())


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
        ([{"out": "/a", "seed": 0}, {"out": "/b", "seed": 1}], ["seed=0", "seed=1"]),
        ([{"lr": 1}], ["main/3"]),
    ],
)
def test_runs_are_labelled_by_what_differs(params, expected):
    assert labels(*params) == expected


def test_runs_with_the_same_params_go_by_description_or_name():
    assert labels({}, {}, descriptions=["old", "new"]) == ["old", "new"]
    assert labels({}, {}, suffixes=["tuesday", "friday"]) == ["tuesday", "friday"]
    assert labels({}, descriptions=[""]) == ["hex3"]


def test_experiments_go_by_description_and_then_by_their_own_params():
    mixed = [{"lr": 1}, {"lr": 2}, {"depth": 1}, {"depth": 2}, {}]
    expected = ["a lr=1", "a lr=2", "b depth=1", "b depth=2", "c"]
    assert labels(*mixed, descriptions=list("aabbc")) == expected
    seeds = ({"seed": seed} for seed in range(3))
    assert labels(*seeds, descriptions=list("aab")) == ["a seed=0", "a seed=1", "b"]
    assert labels({"size": 5}, {"size": 7}, descriptions=["main/5", "main/7"])[0] == "size=5"


def test_a_fork_with_its_parents_params_says_so():
    params = [{"lr": 1}, {"lr": 1}, {"lr": 2}]
    table = pd.DataFrame({"params": params, "description": "", "parent": ["", "a", ""]}, [*"abc"])
    assert _labels.label_runs(table) == {"a": "lr=1", "b": "lr=1 fork", "c": "lr=2"}


def test_nodes_are_named_only_where_a_run_has_several():
    found = _labels.label_snapshots([("a", 0, 8), ("a", 0, 64), ("b", 3, 16)], {"a": "A", "b": "B"})
    assert found == ["A #0@8", "A #0@64", "B #3"]


def test_a_tournaments_warnings_name_the_league_and_use_labels(monkeypatch):
    store = fields.Store(monkeypatch)
    made = [store.run([0], lr=lr) for lr in (1, 2, 3)]
    a, b, c = names = [f"{run}:0@64" for run in made]
    ring = pd.DataFrame([(a, b, 90, 10), (b, c, 90, 10), (c, a, 90, 10)])
    ring.columns = ["player1", "player2", "wins1", "wins2"]
    with pytest.warns(ratings.RatingWarning):
        fit = ratings.fit(ring)
    players = [SimpleNamespace(name=n, run=n[:-5], idx=0, nodes=64) for n in names]
    with pytest.warns(ratings.RatingWarning) as caught:
        standings._warn_of_caveats(fit, "hex-5/v1", players)
    told = "\n".join(str(warning.message) for warning in caught)
    assert told.endswith("The league is hex-5/v1.") and "'lr=1 #0' beats 'lr=2 #0'" in told
    assert not any(run in told for run in made)
