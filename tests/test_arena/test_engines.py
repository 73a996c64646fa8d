import pickle
import re
import subprocess
import sys
import warnings
from pathlib import Path

import pytest
from queueing import gone, wait_for
from stocking import FULL, QUICK, make_run
from toys import finish

import arena
from arena import ArenaError, ChunkEvaluator, TournamentError, analysis, ratings
from arena._ledger import Ledger
from arena.agents import Engine, RandomAgent, RandomMix
from arena.agents.engines import dialects, process
from arena.agents.engines.engine import locate_program
from arena.worlds import Hex, OpenSpiel
from arena.worlds.moves import replaying
from tracking import stats

pytestmark = pytest.mark.usefixtures("short_ladder")
TESTS = Path(__file__).parent.parent
SUNFISH = TESTS.parent / ".venv-sunfish/bin/sunfish-uci"


def real(description, **options):
    pytest.importorskip("pyspiel")
    try:
        return Engine(description, **options)
    except ArenaError as error:
        pytest.skip(str(error))


def make_engine(fake, fault, stones, monkeypatch):
    """Returns a stand-in with a fault. One that hangs has its short timeout for that move alone."""
    send = process.Process.send

    def send_patiently(self, *commands):
        send(self, *commands)
        if fault != "hang" or sum(command.startswith("play") for command in commands) != stones:
            self._deadline += 60

    monkeypatch.setattr(process.Process, "send", send_patiently)
    return Engine(fake(fault, stones), timeout=0.05, processes=1)


def test_mohexs_real_answers_are_understood(data):
    text = (data / "hex/mohex-transcript.txt").read_text()
    said = [re.split("\n", part, maxsplit=1) for part in re.split("(?m)^> ", text)[1:]]
    session = object.__new__(dialects.GTP)
    for command, answer in said:
        code = 'read -r command; printf %s "$1"'
        session.process = process.Process(["sh", "-c", code, "sh", answer], 60)
        if answer.startswith("?"):
            with pytest.raises(process.Fault, match="refused"):
                session._ask(command)
        elif command.startswith(("genmove", "version", "boardsize")):
            assert session._ask(command) == [answer[1:].strip()]
        session.process.close()


@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        ("hang", "gave no answer in 0.05 seconds"),
        ("crash", "crashed with status 1: out of cheese"),
        ("noise", "printed noise: 'thinking...'"),
        ("illegal", "played the illegal move 'b2'"),
        ("resign", "resigned"),
    ],
)
def test_a_fault_loses_that_game_and_the_engine_plays_on(fake, fault, reason, monkeypatch):
    with make_engine(fake, fault, 1, monkeypatch) as engine:
        agents = {"engine": engine, "random": RandomAgent()}
        results = finish(
            ChunkEvaluator(lambda n: Hex.initial(n, 3), agents, 1, openings=["b2"], keep=1)
        )
        assert engine(Hex.initial(1, 3)).actions.tolist() == [0]
    lost, played = sorted(results, key=lambda result: result.names[0] == "engine")
    assert (lost.wins, lost.moves, lost.forfeits) == ((1, 0), 0, ((1, reason, 1),))
    assert lost.samples[0].forfeit == reason and not played.forfeits and played.moves >= 4
    assert len(fake.pids()) == (1 if fault == "resign" else 2)


def test_a_broken_engine_is_an_error_and_no_rating(fake):
    run = make_run()
    with pytest.raises(TournamentError, match="mohex failed: .*out of cheese") as caught:
        arena.play(run, engines=fake("crash"), **FULL)
    assert "mohex" not in caught.value.table.index and len(caught.value.table) == 5
    assert len(Ledger().results("hex-3/v1")) == 5 * 4
    with pytest.raises(TournamentError):
        arena.play(run, anchor=fake("crash"), **FULL)
    assert not stats.exists(run, "elo-mohex")


def test_an_engine_that_has_never_moved_forfeits_nothing(fake):
    with pytest.raises(TournamentError, match="cannot make a first move"):
        arena.play(
            engines=["random", fake("crash")], game="hex", boardsize=3, **QUICK | {"games": 1}
        )
    assert Ledger().results("hex-3/v1").empty


def test_an_engine_anchors_its_own_ladder_and_channel(fake, monkeypatch):
    run = make_run()
    table = arena.play(run, anchor=fake(), **QUICK)
    assert table.eelo["mohex"] == 0 and {"random", "mohex+random-0.3"} <= set(table.index)
    assert analysis.snapshot_data().attrs["channel"] == "elo-mohex"
    assert not stats.exists(run, "elo-reference") and all(map(gone, fake.pids()))
    with Engine(fake(), processes=1) as engine:
        identity, copy = engine._identity, pickle.loads(pickle.dumps(engine))
    monkeypatch.setenv("FAKE_VERSION", "3")
    with Engine(fake()) as newer, Engine(fake(), max_games=5) as weaker:
        assert (
            identity != newer._identity != weaker._identity and weaker.name == "mohex:max_games=5"
        )
    with pytest.raises(ArenaError, match="is version 3 here"):
        copy(Hex.initial(1, 3))


STOPPED_JOB = """
import os, signal, sys, threading, arena, queueing
def stop():
    queueing.wait_for(lambda: os.path.exists(sys.argv[2]))
    signal.alarm(20)  # it must not wait for the engine
    signal.pthread_kill(threading.main_thread().ident, int(sys.argv[3]))
signal.signal(2, signal.default_int_handler)
threading.Thread(target=stop).start()
arena.agents.Engine(sys.argv[1])(arena.worlds.Hex.initial(1, 3))
"""


@pytest.mark.slow
@pytest.mark.parametrize("number", [2, 9])
def test_a_hung_engine_does_not_outlive_a_stopped_job(fake, python, tmp_path, number):
    python("-c", STOPPED_JOB, fake("hang"), tmp_path / "pids.hung", number, status=-number)
    wait_for(lambda: gone(fake.pids()[0]), seconds=10)


def test_a_mix_makes_its_share_of_random_moves(fake):
    with Engine(fake()) as engine:
        actions = RandomMix(engine, 0.3)(Hex.initial(400, 5), seeds=list(range(400))).actions
    assert (actions != 0).float().mean().item() == pytest.approx(0.3 * 24 / 25, abs=0.06)


def test_mistakes_say_what_to_do(fake):
    for call, complaint in [
        (lambda: Engine("stockfsh"), "No engine 'stockfsh'"),
        (lambda: Engine("mohex:command=/no/such"), "Cannot find the program /no/such; build"),
        (lambda: Engine("uci", command="true"), "needs a limit"),
        (lambda: Engine(fake(), speed=1)._identity, "Unknown parameter: speed"),
        (lambda: Engine(fake(), max_games="1\nquit"), "line break"),
        (lambda: arena.play(engines=fake()), "which game"),
        (lambda: arena.play(make_run(), engines=[fake(), fake("hang")]), "a name= option"),
        (lambda: arena.play(make_run(), export="games.txt"), "end it in .pgn or .sgf"),
    ]:
        with pytest.raises(ArenaError, match=complaint):
            call()


@pytest.mark.slow
def test_stockfishs_levels_come_out_in_order_and_the_pgn_agrees(tmp_path):
    engines = [real("stockfish", nodes=n, Hash=1, processes=1) for n in (10, 600, 3000)]
    sunfish = real("sunfish", command=SUNFISH, depth=1, processes=1)
    book, path = ["e4 e5", "d4 d5", "c4 e5", "e4 c5", "Nf3 Nf6", "d4 Nf6"], tmp_path / "games.pgn"
    options = {"game": "chess", "max_moves": 160, "openings": book, "export": path}
    table = arena.play(engines=engines, **options, **QUICK | {"games": 3})
    levels = [table.eelo[engine.name] for engine in engines]
    assert levels == sorted(levels) and not table.forfeits.any()
    with warnings.catch_warnings(action="ignore", category=ratings.RatingWarning):
        again = ratings.fit(ratings.read(path), engines[0].name).table
    assert again.loc[table.index].to_numpy() == pytest.approx(table[list(again)].to_numpy())
    table = arena.play(engines=[engines[2], sunfish], **options, **QUICK | {"games": 1})
    assert sunfish.name in table.index and not table.forfeits.any()
    # python-chess, in sunfish's environment, knows the rules independently.
    code = (
        "import chess.pgn, sys\nwhile game := chess.pgn.read_game(sys.stdin):\n"
        "    print(game.errors == [], game.end().board().is_checkmate(), game.headers['Result'])"
    )
    read = subprocess.run(
        [SUNFISH.with_name("python"), "-c", code],
        input=path.read_text(),
        text=True,
        capture_output=True,
    )
    verdicts = read.stdout.splitlines()
    assert len(verdicts) == 20 and set(verdicts) <= {
        "True True 1-0",
        "True True 0-1",
        "True False 1/2-1/2",
    }
    for engine in (*engines, sunfish):
        engine.close()


@pytest.mark.slow
def test_gnu_go_beats_random_play_and_reads_our_sgf(tmp_path):
    with real("gnugo") as engine:
        options = {"game": "go(komi=0.5)", "boardsize": 7, "export": tmp_path / "games.sgf"}
        table = arena.play(engines=["random", engine], **options, **QUICK)
        assert table.bound["gnugo"] == "lower" and not table.forfeits.any()
        assert (tmp_path / "games.sgf").read_text().count("(;FF[4]GM[1]SZ[7]KM[0.5]") == 4

        world = replaying.play_lines(
            lambda n: OpenSpiel.initial(n, "go", boardsize=9), [["j8", "pass", "a1"]]
        )[0]
        (tmp_path / "one.sgf").write_text(
            analysis.Game(world.rules, ("", ""), world.history()[0], 0).sgf()
        )
        stones = engine._idle[0]._ask(f"loadsgf {tmp_path / 'one.sgf'}", "list_stones black")[1]
    assert sorted(stones.split()) == ["A1", "J8"]


@pytest.mark.slow
def test_a_weakened_stockfish_is_weak_however_true_is_spelt():
    """At full strength it gives one answer to a position, and when weakened it picks at random."""
    world, identities = OpenSpiel.initial(16, "chess"), []
    for spelling in ("True", "true"):
        description = f"stockfish:UCI_LimitStrength={spelling},UCI_Elo=1350,Hash=1"
        with real(description, processes=1) as engine:
            assert len(engine(world).actions.unique()) > 1
            identities.append(engine._identity)
    assert identities[0] == identities[1]


UCI_ENGINE = """
import sys
for line in sys.stdin:
    if line == "uci\\n":
        print("option name Own Book type check default false")
        print("option name Style type combo default Solid var Solid var Very Risky")
        print("option name Contempt type spin default 0 min -9 max 9")
        print("option name Clear Hash type button")
        print("option name Log type string default min 1 max 2")
        print("option name UCI_LimitStrength type check default false")
        print("option name UCI_Elo type spin default 1000")
        print("uciok", flush=True)
    elif line == "isready\\n":
        print("readyok", flush=True)
    else:
        print(line, end="", file=open(sys.argv[1], "a"), flush=True)
"""


def test_uci_options_are_checked_against_their_types(tmp_path):
    def start(options):
        command = [sys.executable, "-S", "-c", UCI_ENGINE, tmp_path / "heard"]
        with Engine(f"uci:depth=1,{options}", command=command) as engine:
            return engine._identity

    start("Own_Book=TRUE,style=very risky,Contempt=-3,Clear_Hash=true,Log=True")
    assert (tmp_path / "heard").read_text().replace("setoption name ", "").splitlines() == [
        "Clear Hash",
        "Contempt value -3",
        "Log value True",
        "Own Book value true",
        "Style value Very Risky",
    ]
    for options, complaint in [
        ("Own_Book=1", "own_book of true or false, not 1"),
        ("Style=Wild", "Solid or Very Risky, not 'Wild'"),
        ("Contempt=10", "from -9 to 9"),
        ("Clear_Hash=false", "of true, not"),
        ("UCI_Elo=high", "whole number"),
        ("UCI_Elo=1500", "unless it is also given UCI_LimitStrength=true"),
        ("UCI_Elo=1500,UCI_LimitStrength=False", "unless it is also given"),
    ]:
        with pytest.raises(ArenaError, match=complaint):
            start(options)


@pytest.mark.parametrize(
    ("fault", "advice"), [("crash", "build .* f888938"), ("hang", "raise its timeout")]
)
def test_a_broken_engines_error_gives_the_position_and_advice(fake, fault, advice, monkeypatch):
    world = replaying.play_lines(lambda n: Hex.initial(n, 3), [["b2", "c1"]] * 3)[0]
    engine = make_engine(fake, fault, 2, monkeypatch)
    with engine, pytest.raises(ArenaError, match=f"after b2 c1 on a board of size 3; {advice}"):
        engine(world)


def test_mohex_is_told_not_to_reuse_its_tree(fake, monkeypatch):
    sent, send = [], process.Process.send
    monkeypatch.setattr(process.Process, "send", lambda p, *x: sent.extend(x) or send(p, *x))
    with Engine(fake()) as engine:
        engine(Hex.initial(1, 3))
    assert "param_mohex reuse_subtree 0" in sent and engine.name == "mohex"


def gnugo_without(commands, **options):
    program = real("gnugo")._command[0]
    words = [
        locate_program("gnugo", program),
        "--mode",
        "gtp",
        "--level",
        "1",
        "--never-resign",
    ]
    command = [sys.executable, "-S", TESTS / "gtp_without.py", commands, *words]
    return Engine("gtp", command=command, processes=1, name="gnu", **options)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("hidden", "options", "reward"),
    [("none", {}, 1), ("kgs-genmove_cleanup", {}, 1), ("none", {"captures_dead": True}, -1)],
)
def test_a_generic_go_engine_captures_dead_stones_before_it_passes(hidden, options, reward):
    # Black has five columns of seven, but White's stone on b4 spoils three of them if it counts.
    walls = [move for row in range(1, 8) for move in (f"e{row}", f"f{row}")]
    line = [*walls, "pass", "b4"]
    world = replaying.play_lines(
        lambda n: OpenSpiel.initial(n, "go(komi=0.5)", boardsize=7), [line]
    )[0]
    with gnugo_without(hidden, **options) as engine:
        while True:
            passing = world.parse_moves(["pass"])
            world, transition = world.step(passing if world.seats else engine(world).actions)
            if transition.terminal:
                break
    assert transition.rewards[0, 0] == reward


@pytest.mark.parametrize(
    ("line", "dead", "moves"),
    [
        # White's corner has an eye of two points, which takes a sacrifice and then a capture.
        ("a3 a2 b3 b2 c3 c2 d2 c1 d1 pass", "a2 b2 c2 c1", 2),
        ("c3 a1", "c3", 0),  # only its own stone is dead
    ],
)
def test_dead_stones_are_captured_whatever_their_shape(line, dead, moves):
    pytest.importorskip("pyspiel")
    world = replaying.play_lines(lambda n: OpenSpiel.initial(n, "go", boardsize=5), [line.split()])[
        0
    ]
    made = 0
    while (move := dialects.choose_capture(world, dead.split())) != "pass":
        for name in (move, "pass"):
            world = world.step(world.parse_moves([name]))[0]
        made += 1
    assert made == moves and world.obs[0, 1].sum() == (moves == 0)


@pytest.mark.slow
def test_losses_from_dead_stones_do_not_count_and_an_engine_that_cannot_help_is_refused():
    game = {"game": "go", "boardsize": 5, "games": 2, "progress": False, "device": "cpu"}
    # Taken at its word, it plays as it did when nothing was captured for it, as the same player.
    with gnugo_without("kgs-genmove_cleanup", captures_dead=True) as trusted:
        assert set(trusted._identity) == {"name", "version", "arguments", "options", "label"}
        arena.match(trusted, "random", **game)
    with gnugo_without("kgs-genmove_cleanup") as helped:
        found = arena.match(helped, "random", **game)
    assert (found.wins, found.games) == (4, 4)
    assert Ledger().results(Ledger().rules()[0]).games.sum() == 8

    neither = "kgs-genmove_cleanup,final_status_list"
    with gnugo_without(neither, captures_dead=True) as trusted:
        arena.match(trusted, "random", **game | {"games": 1})
    with gnugo_without(neither) as engine, pytest.raises(ArenaError, match="captures_dead=true"):
        arena.match(engine, "random", **game | {"games": 1})
