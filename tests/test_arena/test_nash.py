"""The player `nash`, and the probe of exploitability."""

import json
import pickle
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from torch import nn
from toys import finish

import arena
from arena import ArenaError, common
from arena._ledger import Ledger
from arena.agents import Decision, nash
from arena.ratings.results import tabulate_results
from arena.tournament.players import equilibria
from arena.tournament.players.leagues import make_league_for_game
from arena.worlds import LeducPoker, OpenSpiel
from arena.worlds.adapters.openspiel import tree
from tracking import runs, stats, storage

pyspiel = pytest.importorskip("pyspiel")
pytestmark = pytest.mark.usefixtures("registry")
QUIET = {"progress": False, "device": "cpu"}


@pytest.fixture(autouse=True)
def _forget(monkeypatch):
    monkeypatch.setattr(equilibria, "_solved", {})


def solve(game):
    return equilibria.find_equilibrium(make_league_for_game(game, None, None))


def always_raise(world):
    return Decision((world.valid * torch.arange(world.n_actions)).argmax(1))


def make_linear(obs_shape, n_actions):
    return nn.Linear(*obs_shape, n_actions)


def save_run(game, scales=(0, 1), **params):
    """Makes a run whose first snapshot plays uniformly, and returns it with its last network."""
    common.register_network("linear", make_linear, params=(), outputs="policy")
    run = runs.new_run(description="poker", params={"game": game, "network": "linear", **params})
    world = OpenSpiel.initial(1, game)
    for step, scale in enumerate(scales):
        torch.manual_seed(step)
        network = make_linear(world.obs_shape, world.n_actions).requires_grad_(False)
        for parameter in network.parameters():
            parameter.normal_().mul_(scale)
        storage.save_snapshot(run, {"agent": network.state_dict()}, step=step)
    return run, network


def tabulate(game, choose):
    """Returns OpenSpiel's own table of a policy that is a function of a state."""
    from open_spiel.python.policy import TabularPolicy

    policy = TabularPolicy(pyspiel.load_game(game))
    for row, state in enumerate(policy.states):
        policy.action_probability_array[row] = choose(state)
    return policy


def ask(agent, game):
    def choose(state):
        rules = OpenSpiel.initial(1, game)._rules
        states = np.array([rules.replay_line(state.history())])
        return agent(OpenSpiel(rules, states, torch.device("cpu"))).policy[0].numpy()

    return choose


def test_kuhns_equilibrium_has_the_known_value_and_the_stated_exploitability():
    from open_spiel.python.algorithms import expected_game_score, exploitability

    agent, game = solve("kuhn_poker"), pyspiel.load_game("kuhn_poker")
    policy = tabulate("kuhn_poker", ask(pickle.loads(pickle.dumps(agent)), "kuhn_poker"))
    values = expected_game_score.policy_value(game.new_initial_state(), [policy] * 2)
    assert values[0] == pytest.approx(-1 / 18, abs=1e-4) and agent.exploitability < 1e-4
    assert exploitability.exploitability(game, policy) == pytest.approx(
        agent.exploitability, abs=1e-6
    )


def test_a_simultaneous_game_is_solved():
    world = OpenSpiel.initial(1, "matrix_brps")
    for seen in (world, world.step(torch.tensor([1]))[0]):
        chances = solve("matrix_brps")(seen).policy[0].tolist()
        assert chances == pytest.approx([1 / 16, 10 / 16, 5 / 16], abs=1e-3)


def test_an_equilibrium_is_cached_and_a_damaged_file_is_replaced(tmp_path, monkeypatch):
    with ThreadPoolExecutor(2) as threads:
        first, second = threads.map(solve, ["kuhn_poker"] * 2)
    (path,) = (tmp_path / "cache" / "eelo").iterdir()
    path.write_bytes(path.read_bytes()[:300])
    equilibria._solved.clear()
    assert solve("kuhn_poker").digest == first.digest == second.digest
    equilibria._solved.clear()
    monkeypatch.setattr(nash.NashAgent, "solve", None)
    assert solve("kuhn_poker").digest == first.digest


@pytest.mark.filterwarnings("ignore:One scale does not fit")
def test_nash_is_an_anchor_and_another_solution_is_another_player(capsys, monkeypatch, tmp_path):
    run, _ = save_run("kuhn_poker")
    table = arena.play(run, anchor="nash", games=512, device="cpu")
    assert "nash has an exploitability of" in capsys.readouterr().err
    assert table["score"]["nash"] == 0 and (table["score"].drop("nash") < 0).all()
    assert stats.exists(run, "score-nash")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "other"))
    monkeypatch.setattr(tree, "_TARGET", 1.0)
    equilibria._solved.clear()
    with ThreadPoolExecutor(1) as workers:
        found = arena.match(
            "nash", "random", game="kuhn_poker", games=2048, scheduler=workers, **QUIET
        )
    assert found.score > 4 * found.score_stderr and not capsys.readouterr().err
    assert [json.loads(spec)["kind"] for spec in Ledger().specs().values()].count("nash") == 2


@pytest.mark.parametrize(
    ("game", "options", "why"),
    [
        ("backgammon", {}, "is too large.*use random"),
        ("breakthrough", {}, "is too large.*use reference"),
        ("gin_rummy", {}, "is too large"),
        ("matrix_pd", {}, "is not zero-sum"),
        ("leduc_poker", {"max_moves": 3}, "is cut short by max_moves"),
        ("hex", {"boardsize": 3}, "is not one of OpenSpiel's games"),
    ],
)
def test_a_game_that_cannot_be_solved_is_refused_at_once(game, options, why):
    make_league_for_game(game, options.get("boardsize"), options.get("max_moves"))
    began = time.process_time()
    with pytest.raises(ArenaError, match=f"nash cannot play .*{why}"):
        arena.match("nash", "random", game=game, **options, **QUIET)
    assert time.process_time() - began < 5


@pytest.mark.extended
def test_in_leduc_nash_takes_a_third_of_a_chip_from_always_raising():
    found = arena.match("nash", {"raise": always_raise}, game="leduc_poker", games=2**17, **QUIET)
    assert solve("leduc_poker").exploitability < 3e-4
    assert found.score == pytest.approx(0.34, abs=0.01 + 4 * found.score_stderr)
    twins = dict.fromkeys("ab", solve("leduc_poker"))
    games = tabulate_results(finish(arena.ChunkEvaluator(LeducPoker.initial, twins, 50_000)))
    paired, apart = (arena.ratings.fit(t, "b") for t in (games, games.assign(opening=None)))
    saving = (apart.table.stderr["a"] / paired.table.stderr["a"]) ** 2
    assert saving == pytest.approx(2.8, abs=0.2)


@pytest.mark.parametrize(("game", "nash_conv"), [("kuhn_poker", 11 / 12), ("leduc_poker", 4.7472)])
def test_uniform_play_has_the_known_nash_conv(game, nash_conv):
    run, _ = save_run(game, [0])
    table = arena.probe(run, exploitability=True, **QUIET)
    assert table["nash_conv"].tolist() == pytest.approx([nash_conv], abs=1e-4)
    assert stats.records(run, "exploitability")["μ"].tolist() == pytest.approx(
        [nash_conv / 2], abs=1e-4
    )


@pytest.mark.parametrize(("greedy", "epsilon"), [(False, 0), (True, 0), (True, 0.25)])
def test_exploitability_is_of_the_policy_as_it_plays(greedy, epsilon):
    from open_spiel.python.algorithms.exploitability import exploitability

    run, network = save_run("kuhn_poker", greedy=greedy, epsilon=epsilon)

    def choose(state):
        logits = network(torch.tensor(state.information_state_tensor()))
        chances = (logits == logits.max()).float() if greedy else logits.softmax(0)
        return (1 - epsilon) * chances.numpy() + epsilon / 2

    exact = exploitability(pyspiel.load_game("kuhn_poker"), tabulate("kuhn_poker", choose))
    table = arena.probe(run, exploitability=True, **QUIET)
    assert table["exploitability"][1] == pytest.approx(exact, abs=1e-6)


def test_what_a_probe_cannot_measure_is_refused(tmp_path):
    run, _ = save_run("kuhn_poker")
    (path := tmp_path / "solved.jsonl").write_text('{"moves": [], "winning": [1]}')
    with pytest.raises(ArenaError, match="has chance, so moves alone"):
        arena.probe(run, path, **QUIET)
    with pytest.raises(ArenaError, match="give no file or nodes"):
        arena.probe(run, path, exploitability=True, **QUIET)
    with pytest.raises(ArenaError, match="Give a file"):
        arena.probe(run, **QUIET)
    with pytest.raises(ArenaError, match="which is too large"):
        arena.probe(save_run("backgammon")[0], exploitability=True, **QUIET)
    common.register_agent("raiser", lambda *_: always_raise)
    with pytest.raises(ArenaError, match="no search or memory"):
        arena.probe(save_run("kuhn_poker", agent="raiser")[0], exploitability=True, **QUIET)


def test_the_command_probes_with_no_file(python):
    world = OpenSpiel.initial(1, "kuhn_poker")
    run = runs.new_run(params={"game": "kuhn_poker", "width": 8, "depth": 1})
    network = arena.agents.FCModel(world.obs_shape, world.n_actions, 8, 1)
    storage.save_snapshot(run, {"agent": network.state_dict()})
    done = python("-m", "arena", "probe", run, "--exploitability")
    assert "nash_conv" in done.stdout and "half of NashConv" in done.stderr
