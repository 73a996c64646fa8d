"""Opening books in PGN and EPD, and games that start from a position."""

import json
import random
import subprocess
import warnings
from pathlib import Path

import pytest
import torch
from stocking import FULL, QUICK
from toys import finish

import arena
from arena import ArenaError, ChunkEvaluator, IllegalMoveError, analysis, ratings
from arena.agents import Engine, RandomAgent
from arena.tournament.openings import books
from arena.tournament.players import leagues
from arena.worlds import OpenSpiel
from arena.worlds.moves import chess_notation, replaying

pytest.importorskip("pyspiel")
pytestmark = pytest.mark.usefixtures("short_ladder")
PEER = Path(__file__).parents[2] / ".venv-sunfish/bin/python"  # which has python-chess
FRENCH = "rnbqkbnr/pppp1ppp/4p3/8/3PP3/8/PPP2PPP/RNBQKBNR b KQkq -"
WHITE_MATES = "6k1/5ppp/8/8/8/8/8/R3K3 w Q - 0 30"
BLACK_MATES = "1r2k3/8/8/8/8/8/5PPP/6K1 b - - 3 41"


def chess(n_envs):
    return OpenSpiel.initial(n_envs, "chess")


def peer(code, given):
    if not PEER.exists():
        pytest.skip("python-chess is not installed in .venv-sunfish")
    code = f"import chess, chess.pgn, json, random, sys\n{code}"
    return json.loads(subprocess.check_output([PEER, "-c", code], input=given, text=True))


@pytest.fixture
def read(tmp_path):
    def book(content, name="book.pgn"):
        (tmp_path / name).write_text(content)
        return books.Openings(tmp_path / name).make_book(
            leagues.make_league_for_game("chess", None, None)
        )

    return book


def test_a_pgn_book_is_the_same_book_as_its_moves_on_lines(read):
    pgn = """% escaped
[Event "a ] b"] [Site "?"]
[Result "1/2-1/2"]

1.e4! {a (note);
over lines} 1... e5 $1 2. Ngf3 ; the rest
Nb8-c6 3. Bc4 Bc5 4. 0-0 1/2-1/2
[Event "?"]
1. d4 (1. c4 (1. f4) e5) d5
[Event "?"]
1. c4 *
"""
    with pytest.warns(UserWarning, match="Left out 1 variation in"):
        book = read(pgn)
    assert sorted(map(" ".join, book.moves)) == ["c4", "d4 d5", "e4 e5 Nf3 Nc6 Bc4 Bc5 O-O"]
    assert book == read("c2c4\ne4 e5 Nf3 Nc6 Bc4 Bc5 O-O\n1. d4 d5", "book.txt")
    assert read("1. d4\nd5 *\n1. c4 1-0").moves == read("d4 d5\nc4").moves


def test_a_position_is_the_same_in_every_form(read):
    book = read(f'{FRENCH} id "no. #1; fmvn 9"; bm Qh4#; hmvc 1; fmvn 2;', "book.epd")
    assert book.moves == [[f"{FRENCH} 1 2"]]
    assert book == read(f"{FRENCH}  1\t2 # French", "book.txt")
    assert book == read(f'[SetUp "1"]\n[FEN "{FRENCH} 1 2"]\n\n*')
    assert read(FRENCH.replace("-", "d3"), "book.epd").moves == [[f"{FRENCH} 0 1"]]
    with_moves = read(f'[FEN "{FRENCH} 0 2"]\n\n2... d5 3. e5 *')
    assert with_moves.moves == [[f"{FRENCH} 0 2", "d5", "e5"]]
    assert with_moves == read(f"{FRENCH} 0 2 moves d7d5 e4e5", "book.txt")
    assert read(f'[FEN "{chess_notation.START}"]\n1. e4 *') == read("e4")


@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        ('[Event "?"]\n1. e4 *\n\n[Event "?"]\n1. e5 *', "line 4: .*'e5' is not a legal"),
        ('[Event "?"]\n1. e4 e5\n1. d4 d5', "line 3: the moves' numbers go back"),
        ('[Event "?"]\n1. e4 {a *\n[Event "?"]\n1. d4 {b} *', "line 2: this { has no partner"),
        ('[Event "?"]\n1. e4 (1. c4 *\n[Event "?"]\n1. d4 *', "line 3: a variation .* open"),
        ('[Event "?"]\n[FEN 8/8]\n1. e4 *', r"line 2: this \["),
        ('[Event "?"]\n1. e4 *\n[Event "?"]', "line 3: this game lacks its moves"),
        ('[FEN "8/8/8 w - -"]\n*', "line 1: this game's FEN"),
        (f"{FRENCH}\n" * 600 + FRENCH.replace("4p3", "4p2"), "line 601: .*eight ranks"),
        (FRENCH.replace(" b ", " "), "is not like"),
        (f"{FRENCH} e4", "'e4' is not a legal"),
        (f"{FRENCH};{FRENCH}", "not a legal move"),
        ("8/8/8/8/8/8/8/R3K3 w - -", "one king"),
        ("P3k3/8/8/8/8/8/8/4K3 w - -", "back rank"),
        ("4k3/8/8/8/8/8/8/R4K2 w Q -", "castling right Q"),
        ("4k3/8/8/3P4/8/8/8/4K3 w - e6", "en passant"),
        ("4k3/8/8/8/8/8/8/4RK2 w - -", "not to move in check"),
        ("R5k1/5ppp/8/8/8/8/8/4K3 b - -", "already over"),
    ],
    ids=lambda value: value[:20],
)
def test_a_mistake_is_named_with_its_line(read, content, complaint, capfd):
    with pytest.raises(ArenaError, match=complaint):
        read(content)
    assert not capfd.readouterr().err


@pytest.mark.parametrize("game", ["hex", "go"])
def test_only_chess_starts_from_a_position(game):
    with pytest.raises(ArenaError, match="only chess"):
        books.Openings([FRENCH]).make_book(leagues.make_league_for_game(game, 5, None))


@pytest.mark.slow
def test_positions_and_moves_are_read_as_python_chess_reads_them():
    rng, fens = random.Random(0), []
    for _ in range(600):
        cells = ["1"] * 64
        for cell, piece in zip(rng.sample(range(8, 56), 10), "KkQqRrBbNn", strict=True):
            cells[cell] = rng.choice([piece, "Pp"[piece.islower()]]) if piece not in "Kk" else piece
        ranks = "/".join("".join(cells[i : i + 8]) for i in range(0, 64, 8))
        for run in range(8, 1, -1):
            ranks = ranks.replace("1" * run, str(run))
        fens.append(f"{ranks} {rng.choice('wb')} - - 0 1")
    code = """print(json.dumps([
        None if b.was_into_check() else [(b.san(m), b.lan(m), m.uci()) for m in b.legal_moves]
        for b in map(chess.Board, sys.stdin)]))"""
    answers = peer(code, "\n".join(fens))
    assert 100 < answers.count(None) < 500
    for fen, moves in zip(fens, answers, strict=True):
        if moves is None:
            with pytest.raises(IllegalMoveError, match="in check"):
                chess_notation.validate_position(fen)
        elif moves:
            world = chess(1)._set_up([fen])[torch.zeros(len(moves), dtype=torch.int64)]
            san, *others = zip(*moves, strict=True)
            actions = world.parse_moves(san)
            assert world.move_names(actions) == list(san)
            assert all(torch.equal(world.parse_moves(names), actions) for names in others)


def test_the_first_seat_is_white_whoever_is_to_move():
    def mating(world):
        names = [("Ra8", "Rb1")[seat] for seat in world.seats.tolist()]
        return arena.agents.Decision(world.parse_moves(names))

    openings = [WHITE_MATES, BLACK_MATES]
    for result in finish(
        ChunkEvaluator(chess, {0: mating, 1: mating}, 2, openings=openings, keep=2)
    ):
        assert {part.opening: part.wins for part in result.parts} == {0: (1, 0), 1: (0, 1)}
        assert {s.actions[0]: s.winner for s in result.samples} == {WHITE_MATES: 0, BLACK_MATES: 1}


def test_a_pair_samples_all_of_a_large_book_and_sets_up_only_what_it_plays(monkeypatch):
    book = replaying.SortedBook([f"{FRENCH} 0 {n + 1}"] for n in range(1000))
    checked, real = [], chess_notation.validate_position
    monkeypatch.setattr(
        chess_notation, "validate_position", lambda fen: checked.append(fen) or real(fen)
    )

    def played(games):
        def short(n_envs):
            return OpenSpiel.initial(n_envs, "chess", max_moves=1)

        agents = dict.fromkeys("ab", RandomAgent())
        return finish(ChunkEvaluator(short, agents, games, openings=book, keep=games))

    there, back = played(20)
    openings = [part.opening for part in there.parts]
    assert openings == [part.opening for part in back.parts]
    assert {opening // 100 for opening in openings} == set(range(10))
    assert [game.actions[0] for game in there.samples] == [book[i][0] for i in openings]
    assert sorted(checked) == sorted(book[i][0] for i in openings)
    assert len({part.opening for part in played(1000)[0].parts}) == 1000


@pytest.mark.slow
def test_stockfish_plays_from_positions_and_python_chess_reads_the_export(tmp_path):
    try:
        engines = [Engine("stockfish", nodes=nodes, Hash=1, processes=1) for nodes in (50, 500)]
    except ArenaError as error:
        pytest.skip(str(error))
    book, path = [WHITE_MATES, BLACK_MATES, f"{FRENCH} 0 2 moves d5", "e4"], tmp_path / "games.pgn"
    options = {"game": "chess", "max_moves": 6, "openings": book, "export": path}
    with engines[0], engines[1], warnings.catch_warnings():
        warnings.simplefilter("ignore", ratings.RatingWarning)
        table = arena.play(engines=engines, **options, **QUICK | {"games": 4})
    assert not table.forfeits.any() and len(ratings.read(path)) == 8
    code = """games = iter(lambda: chess.pgn.read_game(sys.stdin), None)
print(json.dumps([(g.errors, g.board().fen(), g.headers["Result"], g.end().board().is_checkmate(),
    g.accept(chess.pgn.StringExporter(headers=False, columns=None))) for g in games]))"""
    games, text = peer(code, path.read_text()), " ".join(path.read_text().split())
    assert {tuple(game[1:4]) for game in games} == {
        (WHITE_MATES, "1-0", True),
        (BLACK_MATES, "0-1", True),
        (f"{FRENCH} 0 2", "1/2-1/2", False),
        (chess_notation.START, "1/2-1/2", False),
    }
    assert all(not g[0] and g[4].replace("{ book }", "{book}") in text for g in games)
    assert text.count('[SetUp "1"]') == 6 and text.count('[Termination "adjudication"]') == 4


@pytest.mark.slow
def test_networks_play_from_positions_and_their_kept_games_show_them():
    small = {"width": 4, "depth": 1, "nodes": 2, "n_envs": 4, "samples": 16}
    run = arena.train(game="chess", max_moves=4, **small, progress=False, device="cpu")
    with warnings.catch_warnings(action="ignore", category=ratings.RatingWarning):
        arena.play(run, anchor="random", openings=[f"{FRENCH} 0 2 d5"], **FULL)
    for game in analysis.games(run, openings=True).game:
        assert (game.fen, game.moves[0], game.opening) == (f"{FRENCH} 0 2", "d5", 1)
        assert len(game.moves) == 4 and f"From {FRENCH}" in game._repr_html_()


def test_a_book_of_moves_has_the_name_that_the_first_release_gave_it():
    league = leagues.make_league_for_game("chess", None, None)
    book = books.Openings(["e4 c5", "d4 d5", "Nf3", ""]).make_book(league)
    assert book.rules == "openspiel/chess()/max-400/v1/book-c1f90277388c"


@pytest.mark.parametrize(
    ("forfeit", "termination"),
    [
        ("resigned", "normal"),
        ("gave no answer in 60 seconds", "time forfeit"),
        ("crashed with status 1: }", "abandoned"),
        ("played the illegal move 'e1e8'", "rules infraction"),
    ],
)
def test_a_forfeit_has_a_standard_termination_and_its_reason_in_a_comment(forfeit, termination):
    moves = ("e4", "e5", "Nf3", "Nc6")
    text = analysis.Game("openspiel/chess()/max-400/v1", ("a", "b"), moves, 1, forfeit, 1).pgn()
    tags, _, body = text.partition("\n\n")
    assert f'[Termination "{termination}"]' in tags
    reason = forfeit.replace("}", "_")
    assert body.split() == f"1. e4 {{book}} 1... e5 2. Nf3 Nc6 {{the loser {reason}}} 0-1".split()
