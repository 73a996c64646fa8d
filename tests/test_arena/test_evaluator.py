import itertools
import threading
import weakref
from collections import Counter

import numpy as np
import pandas as pd
import pytest
import torch
from toys import Fixed, Pile, finish, network

from arena import AgentError, ArenaError, ChunkEvaluator, evaluate
from arena.agents import Decision, RandomAgent, SearchAgent
from arena.evaluator import roster
from arena.worlds import Hex


def hex4(n_envs):
    return Hex.initial(n_envs, 4)


def searcher(name):
    return SearchAgent(network(hex4(1), width=16 + 8 * (name % 2), seed=name), 4)


def unplayed(names):
    return pd.DataFrame(0, list(names), list(names))


def gather(steps):
    return [result for results, _ in steps for result in results]


def by_pair(results):
    assert len({r.names for r in results}) == len(results)
    return {r.names: (r.wins, r.draws, r.moves) for r in results}


@pytest.mark.slow
@pytest.mark.parametrize("chunksize", [1, 4, 5, 7, 12, 50])
def test_every_pair_gets_its_games_whatever_the_chunks(chunksize):
    results = gather(evaluate(hex4, searcher, unplayed(range(12)), chunksize, 6, seed=3))
    assert len(results) == 132 and {r.games for r in results} == {6}
    whole = ChunkEvaluator(hex4, {i: searcher(i) for i in range(12)}, 6, seed=3)
    assert by_pair(results) == by_pair(finish(whole))


@pytest.mark.parametrize("chunksize", [4, 5])
def test_a_partly_filled_table_is_topped_up(chunksize):
    names = [(f"run{i // 4}", i % 4) for i in range(12)]
    before = np.random.default_rng(0).integers(0, 9, (12, 12))
    games = pd.DataFrame(before, pd.MultiIndex.from_tuples(names), pd.MultiIndex.from_tuples(names))
    steps = list(evaluate(hex4, lambda _: RandomAgent(), games.iloc[:, ::-1], chunksize, 6))
    assert {r.names: (r.start, r.games) for r in gather(steps)} == {
        (names[i], names[j]): (before[i, j], 6 - before[i, j])
        for i, j in itertools.permutations(range(12), 2)
        if before[i, j] < 6
    }
    progress = steps[-1][1]
    assert progress.games == progress.total_games and progress.seconds_left == 0
    assert progress.moves == sum(r.moves for r in gather(steps))


def test_nothing_is_loaded_when_nothing_is_left():
    assert list(evaluate(hex4, None, unplayed("ab") + 9, n_envs_per=9)) == []


@pytest.mark.parametrize("worldfunc", [hex4, *(lambda n, s=s: Pile.initial(n, s) for s in (4, 5))])
def test_results_match_games_played_one_at_a_time(worldfunc):
    def middle(world):
        return Decision((world.valid.cumsum(1) < world.valid.sum(1, True).clamp(max=2)).sum(1))

    agents, expected = {"first": Fixed(), "last": Fixed(True), "second": middle}, {}
    for names in itertools.permutations(agents, 2):
        world = worldfunc(1)
        for moves in itertools.count(1):  # noqa: B007
            world, step = world.step(agents[names[world.seats.item()]](world).actions)
            if step.terminal:
                break
        wins = tuple(5 * int(reward > 0) for reward in step.rewards[0])
        expected[names] = (wins, 5 - sum(wins), 5 * moves)
    assert by_pair(finish(ChunkEvaluator(worldfunc, agents, 5, slots=7))) == expected


@pytest.mark.slow
def test_only_two_chunks_are_held_and_slots_are_bounded():
    alive, peak, batches = weakref.WeakSet(), [], []

    class Spy(RandomAgent):
        def __call__(self, world, seeds=None):
            batches.append(world.n_envs)
            return super().__call__(world, seeds=seeds)

    def load(_):
        alive.add(agent := Spy())
        peak.append(len(alive))
        return agent

    assert len(gather(evaluate(hex4, load, unplayed(range(11)), 3, 12, slots=10))) == 110
    assert max(peak) == 6 and max(batches) == 10


def test_a_seed_repeats_games_and_another_changes_them():
    def unseeded(world):
        return Decision(torch.multinomial(world.valid.float(), 1)[:, 0])

    def play(seed):
        return by_pair(finish(ChunkEvaluator(hex4, {0: unseeded, 1: searcher(1)}, 40, seed=seed)))

    state = torch.get_rng_state()
    first = play(1)
    assert torch.equal(state, torch.get_rng_state())
    torch.rand(1)
    assert first == play(1) != play(2)


def test_games_are_varied_and_a_top_up_repeats_none(monkeypatch):
    seen, step = Counter(), Hex.step

    def watched(world, actions):
        after, transition = step(world, actions)
        seen.update(map(str, world.board[transition.terminal].tolist()))
        return after, transition

    monkeypatch.setattr(Hex, "step", watched)
    agents = {i: SearchAgent(network(Hex.initial(1, 7), seed=i), 8) for i in range(2)}
    for before in (0, 50):
        games = unplayed(agents) + before
        finish(ChunkEvaluator(lambda n: Hex.initial(n, 7), agents, before + 50, games=games))
    assert seen.total() == 200 and len(seen) == 200


@pytest.mark.slow
def test_running_out_of_memory_shrinks_the_pool_and_changes_nothing(monkeypatch):
    class Hungry(RandomAgent):
        def __call__(self, world, seeds=None):
            if world.n_envs > 9 and world.board.count_nonzero() > 8 * world.n_envs:
                raise torch.OutOfMemoryError
            return super().__call__(world, seeds=seeds)

    monkeypatch.setattr("gc.collect", lambda: None)
    expected = finish(ChunkEvaluator(hex4, dict.fromkeys("abc", RandomAgent()), 30))
    evaluator = ChunkEvaluator(hex4, dict.fromkeys("abc", Hungry()), 30)
    with pytest.warns(UserWarning, match="Out of memory"):
        assert by_pair(finish(evaluator)) == by_pair(expected)
    assert evaluator.progress.moves == sum(r.moves for r in expected)


class OutOfMemoryOnce(torch.overrides.TorchFunctionMode):
    """Fails the nth operation that gives a tensor."""

    def __init__(self, n):
        super().__init__()
        self.left = n

    def __torch_function__(self, func, types, args=(), kwargs=None):
        result = func(*args, **kwargs or {})
        if isinstance(result, torch.Tensor):
            self.left -= 1
            if self.left == 0:
                raise torch.OutOfMemoryError
        return result


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:Out of memory")
def test_memory_can_run_out_at_any_operation(monkeypatch):
    def evaluator():
        agents = {"a": RandomAgent(), "b": RandomAgent()}
        return ChunkEvaluator(lambda n: Hex.initial(n, 2), agents, 7, slots=6, keep=7)

    monkeypatch.setattr("gc.collect", lambda: None)
    fed = evaluator()
    with OutOfMemoryOnce(0) as counter:
        expected = set(finish(fed))
    assert counter.left < -1000
    for n in range(1, -counter.left, 19):
        hungry = evaluator()
        with OutOfMemoryOnce(n):
            assert set(finish(hungry)) == expected, n
        assert (hungry.progress.games, hungry.progress.moves) == (14, fed.progress.moves)


def late_cheat(world):
    nearly_full = world.valid.sum(1) < 3
    return Decision(torch.where(nearly_full, world.valid.int().argmin(1), Fixed()(world).actions))


def test_finished_games_are_kept_when_an_agent_fails():
    agents, kept = {"a": RandomAgent(), "cheat": late_cheat}, []
    with pytest.raises(AgentError, match="'cheat' failed: it played the illegal move"):
        for results, _ in evaluate(hex4, agents.get, unplayed(agents), n_envs_per=50):
            kept += results
    assert len(kept) == 2 and all(0 < r.games < 50 for r in kept)


def test_the_others_play_on_when_asked():
    def load(name):
        agent = {"cheat": late_cheat, "nan": searcher(0), "unloadable": None}.get(name, searcher(0))
        if name == "nan":
            agent.network.value.bias.data[0] = torch.nan
        return agent or open("/no/such/file")  # noqa: SIM115

    errors, games = [], unplayed(["a", "nan", "cheat", "b", "unloadable", "c"])
    steps = list(evaluate(hex4, load, games, 2, 20, on_error=errors.append))
    assert sorted(error.name for error in errors) == ["cheat", "nan", "unloadable"]
    sound = {r.names: r.games for r in gather(steps) if set(r.names) <= set("abc")}
    assert sound == dict.fromkeys(itertools.permutations("abc", 2), 20)
    assert steps[-1][1].fraction == 1


def test_mixed_board_sizes_are_refused():
    agents = {"small": searcher(0), "large": SearchAgent(network(Hex.initial(1, 5)))}
    with pytest.raises(AgentError, match=r"'large'.*\(5, 5, 2\).*each board size on its own"):
        ChunkEvaluator(hex4, agents, 2)


@pytest.mark.parametrize(
    ("games", "complaint"),
    [
        (pd.DataFrame(0, ["a", "b"], ["a", "c"]), "must be square"),
        (pd.DataFrame(0, ["a", "a"], ["a", "a"]), "must be square"),
        (unplayed("ab") - 1, "none negative"),
        (unplayed("ab") + 0.5, "whole numbers"),
        (unplayed("a"), "at least two agents"),
        (["a", "b"], "square DataFrame"),
    ],
)
def test_a_bad_table_is_refused_at_the_call(games, complaint):
    with pytest.raises(ArenaError, match=complaint):
        evaluate(hex4, searcher, games)


@pytest.mark.slow
def test_progress_is_one_line_in_a_notebook():
    nbclient, nbformat = pytest.importorskip("nbclient"), pytest.importorskip("nbformat")
    code = """
from arena import ChunkEvaluator, agents, worlds
evaluator = ChunkEvaluator(lambda n: worlds.Hex.initial(n, 5), dict.fromkeys("ab", agents.RandomAgent()), 9)
while not evaluator.finished():
    evaluator.step()
    evaluator.report()
"""  # noqa: E501
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(code)])
    (output,) = nbclient.execute(notebook).cells[0].outputs
    for part in ("<progress", "18/18 games", "moves/s", "matches/min", "0:00:00 left"):
        assert part in output.data["text/html"]


def test_the_others_finish_their_games_under_way_before_an_error():
    agents, kept = {"a": RandomAgent(), "b": RandomAgent(), "cheat": late_cheat}, []
    with pytest.raises(AgentError):
        for results, _ in evaluate(hex4, agents.get, unplayed(agents), n_envs_per=50):
            kept += results
    assert [r.games for r in kept if "cheat" not in r.names] == [50, 50]


@pytest.mark.parametrize("chunksize", [2, 9])
def test_several_devices_play_the_same_games_as_one(chunksize, monkeypatch):
    agents, threads = {i: searcher(i) for i in range(7)}, set()
    both, pack_agent = threading.Barrier(2, timeout=60), roster.pack_agent

    def pack_together(*args):
        if threading.get_ident() not in threads:
            threads.add(threading.get_ident())
            both.wait()
        return pack_agent(*args)

    with monkeypatch.context() as patch:
        patch.setattr(roster, "pack_agent", pack_together)
        steps = list(
            evaluate(hex4, agents.get, unplayed(agents), chunksize, 6, devices=["cpu"] * 2)
        )
    assert by_pair(gather(steps)) == by_pair(finish(ChunkEvaluator(hex4, agents, 6)))
    assert steps[-1][1].games == steps[-1][1].total_games == 42 * 6
    with pytest.raises(AgentError, match="KeyError"):
        list(evaluate(hex4, {}.__getitem__, unplayed(agents), 2, devices=["cpu", "cpu"]))


@pytest.mark.parametrize("place", ["agent", "world", "new game"])
def test_an_evaluator_goes_on_after_an_interrupt(place, monkeypatch):
    agents = {"a": RandomAgent(), "b": RandomAgent()}
    whole = ChunkEvaluator(hex4, agents, 8, slots=3)
    expected = by_pair(finish(whole))
    evaluator, results = ChunkEvaluator(hex4, agents, 8, slots=3), []
    while evaluator.progress.games < 10:
        results += evaluator.step()

    def interrupt(*_, **__):
        raise KeyboardInterrupt

    owner, name = {"agent": (RandomAgent, "__call__"), "world": (Hex, "step")}.get(
        place, (Hex, "initial")
    )
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(owner, name, interrupt)
        while not evaluator.finished():
            results += evaluator.step()
    results += evaluator.step()
    assert place != "agent" or evaluator.progress.games >= 10  # so nothing is played again
    assert by_pair(results + finish(evaluator)) == expected
    assert (evaluator.progress.games, evaluator.progress.moves) == (16, whole.progress.moves)
