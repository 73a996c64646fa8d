import asyncio
import json
import os
import sys

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from queueing import script

from tracking import TrackingError, jobs, runs, stats

pytest.importorskip("optuna")
SCORE = (
    "import sys; from tracking import runs, stats\n"
    "with stats.to_run(runs.new_run()): stats.mean('score', -abs(float(sys.argv[1]) - 0.8))"
)
CELLS = st.sampled_from([0, 1, 2, 3, float("inf"), float("nan")])


@given(st.lists(st.tuples(CELLS, CELLS), max_size=12))
def test_the_pareto_front_is_what_nothing_dominates(rows):
    whole = [(a, b) for a, b in rows if a == a and b == b]
    expected = [
        i
        for i, (a, b) in enumerate(rows)
        if a == a and b == b and not any(x >= a and y <= b and (x, y) != (a, b) for x, y in whole)
    ]
    table = pd.DataFrame(rows, columns=["eelo", "flops"])
    assert sorted(jobs.pareto(table, maximize="eelo", minimize="flops").index) == expected


def test_each_game_has_its_own_front():
    table = pd.DataFrame({"eelo": [0, -1, -5, -6], "rules": ["hex-3", "hex-3", "hex-4", "hex-4"]})
    assert list(jobs.pareto(table, maximize="eelo").index) == [0, 2]


@pytest.mark.slow
def test_suggestions_are_random_at_first_and_then_follow_the_results(monkeypatch):
    monkeypatch.setattr("tracking.jobs._backends.Local.pause", 0.01)
    space = {"x": {"low": 0.0, "high": 1.0}}
    first = jobs.suggest(space, maximize="score", seed=0)
    assert [s.source for s in first] == ["random"] * 3 and not jobs.jobs()
    swept = jobs.sweep("test {x} != bad", {"x": [i / 14 for i in range(15)] + ["bad"]})
    jobs.Supervisor(cpus=4).work()
    monkeypatch.setenv("TRACKING_ATTEMPT", "1")
    for name, params in list(swept.items())[:-1]:  # as each job would, with no Python to start
        monkeypatch.setenv("TRACKING_JOB", name)
        with stats.to_run(runs.new_run()):
            stats.mean("score", -abs(params["x"] - 0.8))
    table = jobs.results()
    assert table.score.iloc[0] == -0.8 and table.seconds.gt(0).all()
    assert jobs.pareto(table, maximize="score").x.tolist() == [11 / 14]
    found = jobs.suggest(space, maximize="score", n=9, seed=0)
    assert {s.source for s in found} == {"model"} and len(jobs.jobs()) == 16
    assert pd.Series([abs(s.params["x"] - 0.8) for s in found]).median() < 0.15
    left = jobs.suggest({"x": [0, 0.5, 1, 2]}, maximize="score", minimize="seconds")
    assert [s.params for s in left] == [{"x": 2}]
    with pytest.raises(TrackingError, match="No measure 'scroe'"):
        jobs.suggest(space, maximize="scroe")


@pytest.mark.slow
def test_the_sdks_client_runs_a_sweep(tmp_path):
    mcp = pytest.importorskip("mcp")
    (tmp_path / "t.toml").write_text(
        f"[toy]\ncommand = {json.dumps(script(SCORE, '{x}'))}\nmaximize = 'score'\n"
        "space.x = {low = 0.0, high = 1.0}\n[nap]\ncommand = 'sleep 60'\n"
        "[up]\ncommand = 'upload --api-key not-for-others'\n"
    )
    args = ["-m", "tracking", "mcp", "--templates", str(tmp_path / "t.toml")]
    server = mcp.StdioServerParameters(command=sys.executable, args=args, env=dict(os.environ))

    async def session():
        async with mcp.Client(mcp.stdio_client(server)) as client:

            async def call(tool, fails=False, **arguments):
                reply = await client.call_tool(tool, arguments)
                assert reply.is_error == fails, reply
                return reply.content[0].text if fails else json.loads(reply.content[0].text)

            async def wait_for(kind, count):
                cursor, seen = 0, []
                while seen.count(kind) < count:
                    reply = await call("events", after=cursor)
                    cursor, seen = reply["cursor"], seen + [e["kind"] for e in reply["events"]]
                    await asyncio.sleep(0.05)

            for params in ({"x": 0.1}, '{"x": 0.7}', {"x": 1}):
                await call("launch", template="toy", params=params)
            await wait_for("succeeded", 3)
            results = await call("results", template="toy")
            assert results["front"] == [results["results"][1]["job"]]
            assert [s["source"] for s in results["suggestions"]] == ["model"] * 3
            assert "No template 'rm'" in await call("launch", True, template="rm")
            assert "x must be in" in await call(
                "launch", True, template="toy", params={"x": "; ls"}
            )
            assert "run already" in await call("launch", True, template="toy", params={"x": 0.1})
            nap = (await call("launch", template="nap"))["job"]
            await call("kill", job=nap)
            await wait_for("cancelled", 1)
            assert (await call("status"))["counts"] == {"succeeded": 3, "cancelled": 1}
            assert "not-for-others" not in json.dumps(await call("status"))
            assert (await call("notes", add="try 0.8"))["notes"][0]["text"] == "try 0.8"
            assert await call("log", job=nap) == {"log": ""}

    asyncio.run(asyncio.wait_for(session(), 120))


def test_a_template_with_a_free_placeholder_is_refused(refused, tmp_path):
    (tmp_path / "t.toml").write_text("[a]\ncommand = 'echo {x}'")
    assert "what {x} may be" in refused("tracking", "mcp", "--templates", tmp_path / "t.toml")
