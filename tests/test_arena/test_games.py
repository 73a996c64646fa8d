"""The games that are built on the kit, against OpenSpiel's."""

import pickle
import re
from xml.etree import ElementTree

import pytest
import torch
from stocking import QUICK
from toys import assert_agree, conv_net, midgames, network

import arena
from arena import ArenaError, analysis, common
from arena._ledger import Ledger
from arena.agents import RandomAgent, ReferenceAgent, SearchAgent
from arena.search import reference
from arena.search.settings import Settings
from arena.worlds import ConnectFour, Gomoku, OpenSpiel, Othello, TicTacToe, check_world
from arena.worlds.moves import replaying

# Ours with its size, OpenSpiel's name for it, and about the length of a random game.
GAMES = {
    "connect_four": (ConnectFour, None, 24),
    "tic_tac_toe": (TicTacToe, None, 7),
    "othello": (Othello, None, 60),
    "gomoku(size=6)": (Gomoku, 6, 32),
    "gomoku": (Gomoku, None, 100),
}


def ours(name, n):
    return GAMES[name][0].initial(n, GAMES[name][1])


def assert_alike(a, b, games):
    """Plays the same random moves in two worlds, until that many games have ended."""
    ply = 0
    while games > 0:
        for name in ("seats", "valid", "obs"):
            assert torch.equal(getattr(a, name), getattr(b, name)), name
        actions = RandomAgent()(a, seeds=torch.arange(a.n_envs) * 9999 + (ply := ply + 1)).actions
        (a, got), (b, expected) = a.step(actions), b.step(actions)
        assert torch.equal(got.terminal, expected.terminal) and torch.equal(
            got.rewards, expected.rewards
        )
        games -= int(got.terminal.sum())
    return a, b


@pytest.mark.slow
@pytest.mark.parametrize("name", GAMES)
def test_many_random_games_agree_with_openspiels(name):
    pytest.importorskip("pyspiel")
    n = min(250, 3000 // GAMES[name][2])  # so that each game has about as many moves
    a, b = assert_alike(ours(name, n), OpenSpiel.initial(n, name), 4 * n)
    assert (a.rules, a.obs_shape, a.history()) == (b.rules, b.obs_shape, b.history())
    assert torch.equal(pickle.loads(pickle.dumps(a)).obs, b.obs)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("game", "size"),
    [(ConnectFour, None), (TicTacToe, None), (Gomoku, 6), (Othello, 4), (Othello, 6), (Othello, 8)],
)
def test_each_keeps_the_contract_and_is_the_same_in_tensors(game, size):
    check_world(lambda n: game.initial(n, size), n_envs=4)
    world = midgames(game.initial(100, size), 5)
    assert_alike(world, world._board.as_tensors(world), 300)


@pytest.mark.slow
@pytest.mark.parametrize("name", GAMES)
def test_every_rung_makes_the_moves_of_openspiels_search(name):
    pytest.importorskip("pyspiel")
    for rung in ReferenceAgent.ladder().values():
        n = max(2, min(40, 30_000 // (1 + rung.playouts) // GAMES[name][2]))
        world, seeds = midgames(ours(name, n), GAMES[name][2] - 2), torch.arange(n)
        theirs = replaying.play_lines(lambda n: OpenSpiel.initial(n, name), world.history())[0]
        assert torch.equal(rung(world, seeds=seeds).actions, rung(theirs, seeds=seeds).actions), (
            rung
        )


@pytest.mark.slow
def test_the_compiled_ladder_has_not_changed():
    # If this fails, the zero point of every compiled game has moved.
    world, seeds = midgames(ConnectFour.initial(4), 12), torch.arange(4)
    moves = [
        "".join(world.move_names(rung(world, seeds=seeds).actions))
        for rung in ReferenceAgent.ladder().values()
    ]
    assert " ".join(moves) == "gfcc cgdd eedd eece eecb eace dacc dacc ddcb fbcb dbcb dbcd"


@pytest.mark.slow
@pytest.mark.parametrize("name", GAMES)
def test_the_fast_searches_agree_with_the_plain_one(name):
    world, seeds = midgames(ours(name, 10), GAMES[name][2]), torch.arange(10) * 7 - 20
    models = [network(world, 64), network(world, 90, 1, relu_first=False)]
    for model in models + [conv_net(world)] if len(world.obs_shape) == 3 else models:
        expected = reference.search(world, model, Settings(40, 0.3), seeds)
        together = SearchAgent(model, 40, c=0.3)(world, seeds=seeds)
        assert_agree(together, expected)
        assert torch.equal(
            SearchAgent(model, 40, c=0.3)(world[7], seeds=seeds[7:8]).policy[0], together.policy[7]
        )


@pytest.mark.slow
def test_small_othello_has_its_known_counts_of_positions():
    world, counts = Othello.initial(1, 6), []
    for _ in range(5):
        games, actions = world.valid.nonzero().T
        world = world[games].step(actions)[0]
        counts.append(world.n_envs)
    # The first four are as on any larger board, since no line can reach past the edge before then.
    assert counts[:4] == [4, 12, 56, 244] and counts[4] < 1396


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"game": "connect_four", "boardsize": 5}, "one size of board"),
        ({"game": "othello", "boardsize": 5}, "4, 6 or 8"),
        ({"game": "gomoku", "boardsize": 4}, "boardsize"),
    ],
)
def test_a_size_that_a_game_lacks_is_refused(options, complaint):
    with pytest.raises(ArenaError, match=complaint):
        arena.train(**options, progress=False)


def shown_discs(svg, moves):
    """Returns the count of black and white discs that are on top, after so many moves."""
    root, top = ElementTree.fromstring(svg), {}
    groups = [group for group in root if group.get("class") == "stone"]
    for part in [*(part for part in root if part not in groups), *groups[:moves]]:
        top |= {(d.get("cx"), d.get("cy")): d.get("fill") for d in part.iter() if d.get("r")}
    return [list(top.values()).count(fill) for fill in ("#222", "#fff")]


@pytest.mark.parametrize("name", GAMES)
@pytest.mark.slow
def test_a_board_is_drawn_as_it_stands_after_each_move(name):
    world = midgames(ours(name, 9), GAMES[name][2] - 3)
    for i, moves in enumerate(world.history()):
        svg = re.search("<svg.*</svg>", world[i]._repr_html_())[0]
        for n in {len(moves) // 2, len(moves)}:
            state = replaying.play_lines(lambda k: ours(name, k), [moves[:n]])[0].states[0]
            discs = [int(state[seat]) % 2**64 for seat in (0, 1)] if name == "othello" else None
            counts = (
                [d.bit_count() for d in discs]
                if discs
                else [(state == 1).sum(), (state == 2).sum()]
            )
            assert shown_discs(svg, n) == counts
    text = repr(replaying.play_lines(ConnectFour.initial, [["d", "d", "a"]])[0]).splitlines()
    assert [line.strip() for line in text[-3:]] == [
        ". . . O . . .",
        "X . . X . . .",
        "Seat 1 to move",
    ]


@pytest.mark.slow
@pytest.mark.usefixtures("short_ladder")
def test_runs_and_games_carry_over_from_openspiels_game(monkeypatch):
    pytest.importorskip("pyspiel")
    with monkeypatch.context() as before:
        before.setattr("arena.worlds.games.built_in.GAMES", {})
        run = arena.train(game="connect_four", nodes=4, samples=512, progress=False)
        assert isinstance(common.worlds(run, 1), OpenSpiel)
        table = arena.play(run, anchor="reference-16", ladder="full", **QUICK)
    games = Ledger().results(rules := table.rules.iloc[0])
    assert not isinstance(common.worlds(run, 1), OpenSpiel)
    assert arena.play(run, anchor="reference-16", ladder="full", **QUICK).equals(table)
    assert "<svg" in analysis.report(run).read_text()
    Ledger().path.unlink()
    arena.play(run, anchor="reference-16", ladder="full", **QUICK)
    assert Ledger().results(rules).equals(games)
