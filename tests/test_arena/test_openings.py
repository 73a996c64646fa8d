import pytest
import torch
from stocking import FULL, QUICK, make_run
from toys import Fixed, Pile, finish

import arena
from arena import ArenaError, ChunkEvaluator, ratings
from arena._ledger import Ledger
from arena.agents import RandomAgent
from arena.worlds import Hex

pytestmark = pytest.mark.usefixtures("short_ladder")


def hex4(n_envs):
    return Hex.initial(n_envs, 4)


def replayed(world, actions):
    for action in actions:
        world, transition = world.step(torch.tensor([action]))
    assert transition.terminal.item()
    return {1: 0, -1: 1, 0: None}[transition.rewards[0, 0].item()]


@pytest.mark.parametrize(
    ("worldfunc", "openings", "starts"),
    [
        (hex4, ["b1 c1", "a2", ""], [(1, 8), (4,), ()]),
        (Pile.initial, [[0], "1 1", [2]], [(0,), (1, 1), (2,)]),
    ],
)
def test_both_seats_take_the_openings_in_turn(worldfunc, openings, starts):
    agents = {"a": RandomAgent(), "b": RandomAgent()}
    results = finish(ChunkEvaluator(worldfunc, agents, 8, openings=openings, keep=8, slots=5))
    assert {result.names for result in results} == {("a", "b"), ("b", "a")}
    for result in results:
        assert [game.number for game in result.samples] == list(range(8))
        assert [part.opening for part in result.parts] == [p.opening for p in results[0].parts]
        for i, part in enumerate(result.parts):
            games, start = result.samples[i::3], starts[part.opening]
            assert all(game.actions[: len(start)] == start for game in games)
            winners = [replayed(worldfunc(1), game.actions) for game in games]
            assert winners == [game.winner for game in games]
            assert (*part.wins, part.draws) == tuple(map(winners.count, (0, 1, None)))


def test_a_game_or_two_for_each_pair_still_use_the_whole_book():
    agents = dict.fromkeys(range(12), RandomAgent())
    results = finish(ChunkEvaluator(hex4, agents, 1, openings=[[i] for i in range(8)]))
    assert {result.parts[0].opening for result in results} == set(range(8))


def test_players_that_never_vary_get_no_smaller_errors_from_more_games():
    agents = {"first": Fixed(), "last": Fixed(last=True)}
    few, many = (ratings.fit(finish(ChunkEvaluator(hex4, agents, n))) for n in (1, 50))
    assert many.repeats == 98 and many.table.stderr.tolist() == pytest.approx(
        few.table.stderr.tolist()
    )
    varied = finish(ChunkEvaluator(hex4, {"a": RandomAgent(), "b": RandomAgent()}, 50))
    assert ratings.fit(varied).repeats == 0


def test_a_book_has_its_own_games_and_a_top_up_goes_on_through_it(tmp_path):
    run, book = make_run(snapshots=1), tmp_path / "book.txt"
    book.write_bytes("# three\r\nA1, b2\r\n\r\nc3\r\nb1\r\n".encode("utf-16"))
    arena.play(run, **FULL)
    arena.play(run, openings=book, **FULL)
    arena.play(run, openings=["c3", "a1 b2", "b1"], **FULL | {"games": 3})
    plain, booked = Ledger().rules()
    assert Ledger().results(plain).games.tolist() == [2] * 12
    orders = Ledger().details(booked).opening.to_numpy(int).reshape(12, 3)
    assert {tuple(order) for order in orders.tolist()} <= {(0, 1, 2), (1, 2, 0), (2, 0, 1)}


@pytest.mark.parametrize(
    ("line", "complaint"),
    [("a1 a1", "'a1' is not legal"), ("z9", "'z9' is not a cell"), ("a1 b1 a2 b2 a3", "ends the")],
)
def test_a_bad_opening_is_refused_before_any_game(tmp_path, line, complaint):
    (tmp_path / "book.txt").write_text(f"b2\n\n{line}\n")
    with pytest.raises(ArenaError, match=f"book.txt, line 3: .*{complaint}"):
        arena.play(make_run(), openings=tmp_path / "book.txt", **QUICK)
    assert not Ledger().path.exists()
