import pickle

import pytest
import torch
from stocking import QUICK
from toys import finish

import arena
from arena import ArenaError, ChunkEvaluator, IllegalMoveError, analysis
from arena.agents import RandomAgent, ReferenceAgent, SearchAgent
from arena.worlds import OpenSpiel, check_world
from arena.worlds.moves import replaying

pyspiel = pytest.importorskip("pyspiel")
pytestmark = pytest.mark.usefixtures("short_ladder")
GAMES = ["tic_tac_toe", "connect_four", "othello", "go(board_size=5)", "chess", "dots_and_boxes"]


def maker(game, **options):
    return lambda n_envs: OpenSpiel.initial(n_envs, game, **options)


def ending(game, moves, **options):
    world = replaying.play_lines(maker(game, **options), [moves.split()[:-1]])[0]
    transition = world.step(world.parse_moves(moves.split()[-1:]))[1]
    return transition.terminal.item(), transition.rewards[0].tolist()


@pytest.mark.parametrize("game", GAMES)
def test_every_game_keeps_the_contract_and_its_names(game):
    check_world(maker(game, max_moves=70), n_envs=4)
    world = OpenSpiel.initial(3, game)
    assert world.seats.tolist() == [0, 0, 0]
    for _ in range(4):
        actions = RandomAgent()(world, seeds=torch.arange(3)).actions
        assert torch.equal(world.parse_moves(world.move_names(actions)), actions)
        world = world.step(actions)[0]
    for copy in (
        replaying.play_lines(maker(game), world.history())[0],
        pickle.loads(pickle.dumps(world)),
    ):
        assert torch.equal(copy.obs, world.obs)


@pytest.mark.slow
def test_every_game_that_we_take_shows_what_its_states_do():
    taken = 0
    for kind in pyspiel.registered_games():
        if not kind.default_loadable:
            continue
        try:
            world = OpenSpiel.initial(3, kind.short_name, max_moves=5)
        except ArenaError:
            continue
        if not world._traits.is_searchable:
            continue
        taken += 1
        for ply in range(7):
            for obs, valid, state in zip(world.obs, world.valid, world._states, strict=True):
                expected = torch.tensor(state.observation_tensor())
                assert torch.equal(obs.flatten()[: len(expected)], expected), kind.short_name
                assert valid.nonzero()[:, 0].tolist() == sorted(state.legal_actions())
            world = world.step(RandomAgent()(world, seeds=torch.arange(3) + 9 * ply).actions)[0]
    assert taken >= 25


@pytest.mark.parametrize(
    ("game", "longest"),
    [
        ("hex(board_size=2,swap=True)", 5),
        ("hex(board_size=3,swap=True)", 10),
        ("hex(board_size=3)", 9),
        ("dots_and_boxes(num_rows=3,num_cols=1)", 10),
        ("dots_and_boxes(num_rows=1,num_cols=3)", 12),
    ],
)
def test_no_game_is_cut_short_of_its_own_end(game, longest):
    agents, theirs = dict.fromkeys("ab", RandomAgent()), pyspiel.load_game(game)
    for result in finish(ChunkEvaluator(maker(game), agents, 200, keep=200)):
        assert result.draws == 0
        for sample in result.samples:
            state = theirs.new_initial_state()
            for action in sample.actions:
                state.apply_action(action)
            assert state.returns()[sample.winner] == 1
    # The limit is in the ledger's name, which keeps games that were cut short apart from these.
    assert f"/max-{longest}/" in OpenSpiel.initial(1, game).rules


def test_known_games_end_as_they_should():
    assert ending("chess", "f3 e5 g2g4 Qh4#") == (True, [-1, 1])
    assert ending("chess", "e4 e5", max_moves=2) == (True, [0, 0])
    assert ending("connect_four", "d a d a d a d") == (True, [1, -1])
    assert ending("tic_tac_toe", "a1 b2 c3 b1 b3 a3 c1 c2 a2") == (True, [0, 0])
    assert ending("go(komi=0.5)", "b2 pass pass", boardsize=3) == (True, [1, -1])
    castled = replaying.play_lines(
        maker("chess"), replaying.parse_openings(["1. e4 e5 2.Nf3 Nf6 3. Bc4 Bc5 4. O-O"])
    )[0]
    assert castled.history(coordinates=True)[0][-1] == "e1g1"
    with pytest.raises(IllegalMoveError, match="game 0: action 0"):
        OpenSpiel.initial(1, "othello").step(torch.tensor([0]))


@pytest.mark.parametrize(
    ("game", "complaint"),
    [
        ("conect_four", "such as connect_four"),
        ("hanabi", "is cooperative"),
        ("cribbage", "no observation tensor"),
        ("negotiation(rng_seed=3)", "gets its own rng_seed"),
        ("hex(swap=True,num_rows=2,num_cols=4)", "use a square one"),
        ("go(size=9)", "has no size; it takes board_size"),
    ],
)
def test_an_unsupported_game_is_named(game, complaint):
    with pytest.raises(ArenaError, match=complaint):
        arena.train(game=game, progress=False)


def test_search_and_the_reference_player_never_lose_at_tic_tac_toe_to_random():
    blind = SearchAgent(lambda obs: (torch.zeros(len(obs), 9), torch.zeros(len(obs))), 1024)
    for agent in (ReferenceAgent(), blind):
        results = finish(ChunkEvaluator(maker("tic_tac_toe"), {0: agent, 1: RandomAgent()}, 8))
        assert sum(result.wins[result.names.index(1)] for result in results) == 0


def test_a_trained_run_is_rated_and_drawn():
    run = arena.train(
        game="tic_tac_toe", width=16, nodes=8, samples=512, progress=False, device="cpu"
    )
    table = arena.play("main/tic_tac_toe", **QUICK)
    assert set(table.rules) == {"openspiel/tic_tac_toe()/max-9/v1"}
    assert analysis.grouped_curves().run.tolist() == [run] * 2
    assert "<svg" in analysis.games().game[0]._repr_html_()
