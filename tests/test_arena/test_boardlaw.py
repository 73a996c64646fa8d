"""A real pavlov root, imported, against what boardlaw's own code makes of it."""

import json

import numpy as np
import pandas as pd
import pytest
import torch
from repos import contents
from toys import finish

import arena
from arena import ChunkEvaluator, common, ratings
from arena.worlds import Hex
from tracking import maintenance, migrations, runs, stats, storage


@pytest.fixture
def imported(data):
    return migrations.pavlov(data / "boardlaw/pavlov", progress=False)


def test_the_root_imports_whole_and_without_its_secret(imported, root):
    assert len(imported.changed) == 5 and not imported.failed and maintenance.check() == []
    assert "stats.torn.0.npr" in str(imported.problems[0]) and "pushy-comb" in str(
        imported.problems[1]
    )
    assert len(imported.problems) == 2
    assert not any(b"not-a-real-token" in data for data in contents(root).values())
    table = runs.pandas()
    old = table.query('_created > "2020-12-23 09:52Z" & boardsize == 9 & parent == ""')
    assert old.index.equals(table.query("tag.notnull()").index)
    assert old.description.tolist() == ["more-sims high-lr"]


def test_every_channel_matches_but_for_the_faults_that_we_correct(imported, data):
    paths = sorted((data / "boardlaw/expected/stats").glob("*/*.csv"))
    assert len(paths) == sum(len(stats.channels(run)) for run in imported.changed) > 100
    for path in paths:
        run, name, expected = path.parent.name, path.stem, pd.read_csv(path, index_col=0)
        kind, ours = stats.channels(run)[name], pd.DataFrame(stats.pandas(run, name))
        labels = ours.index if kind == "line" else ours.index.total_seconds()
        assert labels.tolist() == expected.index.tolist(), path
        assert ours.shape[1] == 1 or list(ours) == list(expected)
        compared = np.ones(len(ours), bool)
        if kind in ("rate", "period", "duty") and len(ours) > 1:
            compared[-1] = False
        if kind == "mean":
            records = stats.records(run, name)
            compared[(records.index[records.total.isna()].total_seconds() // 60).astype(int)] = (
                False
            )
        tolerance = 1e-6 if name == "mean.float32" else 1e-9
        np.testing.assert_allclose(
            ours[compared], expected[compared], tolerance, 1e-12, err_msg=path
        )


def test_the_networks_give_boardlaws_outputs(imported, data):
    for run, known in json.loads((data / "boardlaw/expected/positions.json").read_text()).items():
        size, agent = known["boardsize"], common.agent(run, known["snapshot"], nodes=1)
        for position in known["positions"]:
            names = [f"{'abcde'[cell % size]}{cell // size + 1}" for cell in position["moves"]]
            decision = agent(Hex.from_moves(names, size))
            policy = decision.policy.view(size, size)
            policy = policy.T if position["to_move"] == "white" else policy
            assert policy.flatten().tolist() == pytest.approx(position["policy"], abs=1e-5)
            assert decision.value.item() == pytest.approx(position["value"], abs=1e-5)


@pytest.mark.slow
def test_the_snapshots_come_out_in_order(imported):
    run = runs.resolve("dreary-hush")
    agents = {idx: common.agent(run, idx) for idx in storage.snapshots(run)}
    fit = ratings.fit(finish(ChunkEvaluator(lambda n: common.worlds(run, n), agents, 256)))
    assert fit.table.index[:2].tolist() == [4, 3]
    for gap, error in (fit.difference(4, 3), fit.difference(3, fit.table.index[2])):
        assert gap > 3 * error
    arena.play("far-grants", games=1, progress=False, device="cpu")
    assert len(stats.records("far-grants", "elo-reference")) == 5


@pytest.mark.parametrize(("day", "value"), [("2021-02-03", -2 + 0.5 * 7), ("2021-02-04", -2 + 0.5)])
def test_the_block_goes_by_the_runs_date(day, value):
    run = runs.new_run(
        _created=f"{day}T12:00:00+00:00", params={"boardsize": 2, "width": 1, "depth": 1}
    )
    layers = {"body.0": (1, 8, 0, -2), "body.1": (1, 1, -3, 1), "policy.core": (4, 1, 0, 0)}
    agent = {"network.body.1.α": torch.tensor(0.5), "kwargs.n_nodes": 32}
    for name, (outputs, inputs, weight, bias) in (layers | {"value.core": (1, 1, 1, 0)}).items():
        agent[f"network.{name}.weight"] = torch.full((outputs, inputs), float(weight))
        agent[f"network.{name}.bias"] = torch.full((outputs,), float(bias))
    storage.save_snapshot(run, {"agent": agent})
    decision = common.agent(run, nodes=1)(Hex.initial(1, 2))
    assert decision.value.item() == pytest.approx(np.tanh(value), abs=1e-6)
