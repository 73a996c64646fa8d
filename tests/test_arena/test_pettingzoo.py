"""PettingZoo's games, against its own environments and its own loop."""

import functools
import os
import pickle
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import cloudpickle
import numpy as np
import pytest
import torch
from queueing import gone, wait_for
from toys import midgames

from arena import ArenaError, IllegalMoveError, _drawing, _registry, common
from arena._errors import RulesError, UnwantedParamError
from arena.agents import RandomAgent, ReferenceAgent
from arena.evaluator import ChunkEvaluator
from arena.tournament.players.behaviours import GameBehaviour
from arena.worlds import CompiledWorld, ConnectFour, Hex, PettingZoo, check_world
from arena.worlds.adapters.pettingzoo import pool
from arena.worlds.moves import replaying
from arena.worlds.traits import get_traits

pettingzoo = pytest.importorskip("pettingzoo")

import environments  # noqa: E402
from environments import Located, Stones, declare, vary  # noqa: E402
from gymnasium import spaces  # noqa: E402


def real(name):
    return functools.partial(pettingzoo.make, "aec", f"classic/{name}")


def play(world, plies):
    """Returns all that a world shows in some plies of random games."""
    shown = []
    for ply in range(plies):
        actions = RandomAgent()(world, seeds=torch.arange(world.n_envs) * 9999 + ply).actions
        world, transition = world.step(actions)
        shown.append([x.tolist() for x in (world.seats, world.obs, transition.rewards)])
    return shown


def follow_own_loop(world, make, plies):
    """Plays beside PettingZoo's usual loop, with its wrappers. Returns seat 0's rewards."""
    envs, results = [make() for _ in range(world.n_envs)], []
    for env in envs:
        env.reset()
    for ply in range(plies):
        seen = [env.last()[0] for env in envs]
        assert np.array_equal(world.obs, [one["observation"] for one in seen])
        assert np.array_equal(world.valid, [one["action_mask"] for one in seen])
        assert world.seats.tolist() == [e.possible_agents.index(e.agent_selection) for e in envs]
        actions = RandomAgent()(world, seeds=torch.arange(world.n_envs) * 9999 + ply).actions
        world, transition = world.step(actions)
        for i, env in enumerate(envs):
            env.step(int(actions[i]))
            assert transition.terminal[i] == env.last(observe=False)[2]
            assert transition.rewards[i].tolist() == [env.rewards[a] for a in env.possible_agents]
            if transition.terminal[i]:
                results.append(env.rewards[env.possible_agents[0]])
                env.reset()
    return results


@pytest.fixture
def workers(monkeypatch):
    """Has even a little work shared among three processes."""
    monkeypatch.setattr(pool, "_STARTING_SECONDS", 0)
    monkeypatch.setattr("arena._kernels.threads.n_threads", lambda: 3)


@pytest.fixture(autouse=True)
def _forget_games(monkeypatch):
    monkeypatch.setattr("arena.worlds.adapters.pettingzoo.world._games", {})


@pytest.mark.slow
@pytest.mark.parametrize(("name", "plies"), [("connect_four_v3", 250), ("tictactoe_v3", 80)])
def test_the_compiled_games_are_pettingzoos(name, plies):
    world = PettingZoo.initial(32, name)
    assert isinstance(world, CompiledWorld) and get_traits(world).is_searchable
    results = follow_own_loop(world, real(name), plies)
    assert len(results) > 300 and {1, -1} <= set(results)
    world = midgames(pickle.loads(pickle.dumps(world)), 5)
    assert play(world, 60) == play(world._board.as_tensors(world), 60)


@pytest.mark.slow
def test_the_compiled_connect_four_has_the_usual_ladder_and_draws():
    lines = ["dcd", "aabb", "gfe"], torch.arange(3)
    zoo, usual = (
        replaying.play_lines(start, lines[0])[0]
        for start in (lambda n: PettingZoo.initial(n, "connect_four_v3"), ConnectFour.initial)
    )
    moves = (ReferenceAgent(64)(world, seeds=lines[1]).actions for world in (zoo, usual))
    assert torch.equal(*moves)
    assert zoo._repr_html_() == usual._repr_html_() is not None
    full = "ababab" + "bababa" + "cdcdcd" + "dcdcdc" + "efefef" + "fefefe" + "ggggg"
    world = replaying.play_lines(lambda n: PettingZoo.initial(n, "connect_four_v3"), [full])[0]
    transition = world.step(torch.tensor([6]))[1]
    assert transition.terminal.item() and not (transition.rewards.any() or transition.truncated)


@pytest.mark.slow
def test_tictactoe_is_drawn_as_pettingzoo_draws_it():
    world = PettingZoo.initial(1, "tictactoe_v3").step(torch.tensor([1]))[0]
    assert repr(world).splitlines()[2:4] == ["1 . . .", "2 X . ."]
    assert not _drawing.can_draw("pettingzoo/chess_v6")


@pytest.mark.slow
def test_every_name_means_one_game_that_needs_no_pettingzoo(monkeypatch):
    monkeypatch.setitem(sys.modules, "pettingzoo.env_registry.registration", None)
    for name in ("connect_four_v3", "classic/connect_four-v3", "classic/connect_four_v3"):
        for params in ({"game": name}, {"game": f"pettingzoo:{name}"}):
            assert _registry.name_rules(params) == "pettingzoo/connect_four_v3"
            providers = _registry.build_run_keywords(params)["providers"]
            assert providers["game"]["provider"] == "pettingzoo"
            assert not _registry.is_openspiel(params)
    with pytest.raises(ArenaError, match=r"pip install 'pettingzoo\[classic\]'$"):
        _registry.name_rules({"game": "pettingzoo:pong_v3"})


def test_a_name_reaches_only_pettingzoos_own(monkeypatch):
    spec = pettingzoo.EnvSpec("classic/mine-v0", "environments:Stones")
    monkeypatch.setitem(pettingzoo.aec_registry, spec.id, spec)
    for name in ("pettingzoo:mine_v0", "classic/mine-v0", "pettingzoo:environments:Stones"):
        with pytest.raises(ArenaError, match="^No game"):
            _registry.name_rules({"game": name})
    for name in ("pettingzoo:chess", "chess_v5", "atari/chess-v6"):
        with pytest.raises(ArenaError, match="such as pettingzoo:chess_v6"):
            _registry.name_rules({"game": name})


@pytest.mark.parametrize(
    ("game", "param"),
    [("tictactoe_v3", "boardsize"), ("tictactoe_v3", "max_moves"), ("go_v6", "boardsize")],
)
def test_a_param_that_does_not_apply_is_refused(game, param):
    with pytest.raises(UnwantedParamError) as caught:
        _registry.name_rules({"game": game, param: 9})
    assert caught.value.param == param


@pytest.mark.slow
@pytest.mark.parametrize("name", ["chess_v6", "go_v6"])
def test_the_long_classic_games_play(name):
    world = _registry.make_world({"game": f"pettingzoo:{name}"}, 2, "cpu")
    assert world.rules == f"pettingzoo/{name}" and not get_traits(world).is_searchable
    follow_own_loop(world, real(name), 20)


def test_an_environment_plays_as_in_pettingzoos_loop():
    world = PettingZoo.initial(8, real("tictactoe_v3"))
    assert set(follow_own_loop(world, real("tictactoe_v3"), 80)) == {1, 0, -1}


@pytest.mark.slow
@pytest.mark.parametrize("name", ["Stones", "Pennies", "Leaving", "Dice", "Dilemma"])
def test_it_keeps_the_contract(name):
    make = getattr(environments, name)
    check_world(lambda n: PettingZoo.initial(n, make), n_envs=4)


def test_seat_0_moves_first_and_the_higher_sum_wins():
    world = PettingZoo.initial(2, lambda: Stones(4, winnings=(5, 2)))
    assert world.obs.tolist() == [[0, 0, 0, 0, 1]] * 2 and not world.seats.any()
    world = world.step(torch.tensor([2, 0]))[0]
    assert world.valid.tolist() == [[True, False, False], [True] * 3]
    with pytest.raises(IllegalMoveError, match="game 0: action 1"):
        world.step(torch.tensor([1, 1]))
    assert world.step(torch.tensor([0, 1]))[1].rewards.tolist() == [[-1, 1], [0, 0]]


def test_an_agent_may_leave_before_the_end():
    start = functools.partial(PettingZoo.initial, game=environments.Leaving)
    world = replaying.play_lines(start, [[0, 2, 2, 2]] * 2)[0]
    assert world.step(torch.tensor([0, 2]))[1].rewards[:, 0].tolist() == [1, -1]


def test_the_second_seat_of_a_parallel_step_does_not_see_the_first_move():
    world = PettingZoo.initial(2, environments.Pennies).step(torch.tensor([0, 1]))[0]
    assert world.seats.tolist() == [1, 1] and world.obs.tolist() == [[[-1]], [[-1]]]
    for actions in ([1, 1], [0, 0], [1, 0], [0, 0]):
        world = world.step(torch.tensor(actions))[0]
    assert world.step(torch.tensor([0, 1]))[1].rewards.tolist() == [[-1, 1], [1, -1]]


def test_a_users_wrapper_is_kept():
    class Doubling(pettingzoo.utils.OrderEnforcingWrapper):
        def observe(self, agent):
            return super().observe(agent) // 2

    assert PettingZoo.initial(1, lambda: Doubling(Stones())).obs.argmax() == 5


def pay_infinity(self):
    Stones.__init__(self, winnings=(np.inf, -np.inf))


def divide(self, agent):
    return self.left if self.left > 3 else 1 // 0


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (vary(deal=environments.deal_by_seed), 'has chance.* "has_chance": True in its metadata'),
        (vary(deal=environments.deal_unseeded), "has chance.* reset makes from its seed"),
        (declare(environments.Dice, has_chance=True), 'has scores.* "has_scores": True in'),
        (declare(environments.Dilemma), 'has scores.* "is_zero_sum": False in'),
        (declare(environments.Dilemma, has_scores=True), 'do not cancel.* "is_zero_sum": False'),
        (environments.Unseeded, "ignores its seed, since one seed"),
        (environments.OneDeal, "ignores its seed, since every seed"),
        (environments.Uncleared, r"by its rewards, but .* by last\(\)"),
        (declare(Stones, is_simultaneous=True), "sees the first's choice"),
        (declare(environments.Cooperative, is_zero_sum=False), "is cooperative"),
        (vary(metadata={"has_scores": 1}, __init__=pay_infinity), "reward of -inf"),
        (environments.Cooperative, "is cooperative"),
        (environments.Shared, "beside another"),
        (environments.Tiring, "used again"),
        (lambda: Stones(winnings=(float("nan"), 0)), "reward of nan"),
        (vary(possible_agents=["a"]), "has 1 agent;"),
        (vary(action_space=lambda *_: spaces.Box(0, 1)), "one Discrete"),
        (vary(action_space=lambda _, agent: spaces.Discrete(ord(agent))), "one Discrete"),
        (vary(observation_space=lambda *_: spaces.Box(0, 9, (2,))), r"must be \(2,\)"),
        (vary(deal=lambda *_: 0), "no legal action"),
        (vary(observe=divide), r"test_pettingzoo.py, line \d+: ZeroDivisionError"),
        (dict, "is a dict; it must be a PettingZoo"),
    ],
)
def test_it_is_refused_with_the_cause(make, cause):
    with pytest.raises(RulesError, match=cause):
        PettingZoo.initial(1, make)


@pytest.mark.parametrize("kind", [Stones, environments.Dice])
def test_a_match_steps_each_move_once_in_a_few_environments(kind, monkeypatch):
    def start(n):
        return PettingZoo.initial(n, lambda: kind(12))  # a new function on each call

    monkeypatch.setattr("arena._environments.stepping._TWINS", 0)
    start(1)
    made, steps = Stones.made, Stones.steps
    evaluator, results = ChunkEvaluator(start, dict.fromkeys("xy", RandomAgent()), 100, slots=8), []
    while not evaluator.finished():
        results += evaluator.step()
    assert sum(result.games for result in results) == 200
    assert Stones.steps - steps == sum(result.moves for result in results)
    assert Stones.made - made <= 9


def test_a_function_makes_another_game_once_its_variable_has_changed():
    def make():
        return Stones(stones)

    for stones in (5, 6, 5):
        assert PettingZoo.initial(1, make).obs_shape == (stones + 1,)


def test_games_that_are_given_up_hold_few_environments(monkeypatch):
    monkeypatch.setattr(pool, "_MOST_WAITING", 20)
    monkeypatch.setattr("arena._environments.stepping._TWINS", 0)
    world = PettingZoo.initial(4, Stones)
    made, shown = Stones.made, [play(world, 2) for _ in range(50)]
    assert Stones.made - made <= 24 and shown == shown[:1] * 50


@pytest.mark.slow
def test_an_endless_game_is_cut_off(registry):
    common.register_game("long", lambda: Stones(30))
    world = _registry.make_world({"game": "long", "max_moves": 2}, 1, "cpu")
    assert world.rules.endswith("/max-2")
    world, transition = world.step(torch.tensor([0]))[0].step(torch.tensor([0]))
    assert transition.terminal & transition.truncated and world.obs.argmax() == 30
    common.register_game("endless", vary(step=lambda *_: None))
    with pytest.raises(RulesError, match="cut off at 2000 moves.* max_moves, or"):
        _registry.check_training_game({"game": "endless"})


@pytest.mark.parametrize(
    ("factory", "kind"),
    [
        (Stones, PettingZoo),
        (lambda **options: Stones(**options), PettingZoo),
        (lambda stones=5, winnings=(1, 0), render_mode=None: Stones(stones, winnings), PettingZoo),
        (lambda n_envs=1, boardsize=None, device="cpu": Hex.initial(n_envs, 3, device), Hex),
        (lambda *given: Hex.initial(given[0], 3), Hex),
    ],
)
def test_register_game_tells_the_two_kinds_of_function_apart(registry, factory, kind):
    common.register_game("mine", factory)
    world = _registry.make_world({"game": "mine"}, 3, "cpu")
    assert (type(world), world.n_envs) == (kind, 3)


def test_an_edit_is_noticed(registry, monkeypatch):
    def observe():
        _registry.check_game(params := {"game": "mine"})
        return GameBehaviour(lambda n: _registry.make_world(params, n, "cpu"))

    common.register_game("mine", environments.make_by_settings)
    before = observe().sample
    assert observe().matches(before)
    monkeypatch.setitem(environments.SETTINGS, "winnings", (-1, 1))
    assert not observe().matches(before)


def list_workers(folder):
    return [int(path.stem) for path in folder.glob("*.False")]


@pytest.mark.slow
def test_workers_play_the_same_games_through_threads_pickles_forks_and_crashes(tmp_path, request):
    alone = play(PettingZoo.initial(48, Stones), 12)
    request.getfixturevalue("workers")
    world = PettingZoo.initial(48, functools.partial(Located, tmp_path))
    assert play(world, 12) == alone and len(list_workers(tmp_path)) == 2
    with ThreadPoolExecutor(3) as threads:
        copies = [cloudpickle.loads(cloudpickle.dumps(world)) for _ in range(3)]
        assert list(threads.map(play, copies, [12] * 3)) == [alone] * 3
    if not (child := os.fork()):
        try:
            os._exit(play(world[:8], 12) != [[x[:8] for x in ply] for ply in alone])
        finally:
            os._exit(2)
    assert os.waitpid(child, 0)[1] == 0
    assert play(world, 12) == alone and len(list_workers(tmp_path)) == 2

    (tmp_path / "fault").write_text("oops")
    with pytest.raises(RulesError, match=r"environments.py, line \d+: ValueError"):
        play(world, 1)
    assert all(map(gone, list_workers(tmp_path)))
    (tmp_path / "fault").unlink()
    assert play(world, 12) == alone
    (tmp_path / "fault").write_text(str(int(signal.SIGKILL)))
    with pytest.raises(RulesError, match=r"crashed in a worker process \(Killed\)"):
        play(world, 1)


@pytest.mark.slow
@pytest.mark.usefixtures("workers")
def test_a_game_that_workers_cannot_share_plays_here(monkeypatch):
    lock = threading.Lock()
    monkeypatch.setitem(environments.SETTINGS, "winnings", (-1, 1))
    expected = play(PettingZoo.initial(8, environments.make_by_settings), 9)
    for make, why in [
        (environments.make_by_settings, "plays differently there"),
        (lambda: lock and environments.make_by_settings(), "cannot pickle"),
    ]:
        with pytest.warns(UserWarning, match=f"one core.*{why}"):
            shown = play(PettingZoo.initial(32, make), 9)
        assert [[x[:8] for x in ply] for ply in shown] == expected


@pytest.mark.slow
def test_a_worker_that_is_stuck_ends_with_its_parent(python, tmp_path):
    script = """if 1:
        import os, pathlib, time, environments
        from arena.worlds import PettingZoo
        from arena.worlds.adapters.pettingzoo import pool

        class Stuck(environments.Stones):
            def step(self, action):
                if os.path.exists("go") and os.getpid() != parent:
                    os.closerange(1, 3)  # which the test reads to their end
                    pathlib.Path(f"{os.getpid()}.False").touch()
                    time.sleep(60)
                while os.path.exists("go"):
                    if list(pathlib.Path().glob("*.False")):
                        os._exit(0)
                super().step(action)

        pool._STARTING_SECONDS, pool.threads.n_threads, parent = 0, lambda: 2, os.getpid()
        world = PettingZoo.initial(32, Stuck)
        world.step(world.seats)
        open("go", "w").close()
        world.step(world.seats)
    """
    python("-c", script, cwd=tmp_path)
    (worker,) = list_workers(tmp_path)
    wait_for(lambda: gone(worker))
