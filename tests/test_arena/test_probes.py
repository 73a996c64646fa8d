import functools
import json
import random

import numpy as np
import pytest
import torch
from scipy.stats import binom
from stocking import add_snapshot, make_run, share_a_time
from toys import Pile, pile_values
from typer.testing import CliRunner

import arena
from arena import ArenaError, analysis, common
from arena._cli.commands import app
from arena.agents import Decision, RandomAgent
from arena.analysis.plots.drawing import style
from arena.tournament.probes import probe_files, probing
from arena.worlds import Hex
from tracking import runs, stats, storage

pytestmark = pytest.mark.usefixtures("registry")
probe = functools.partial(arena.probe, device="cpu", progress=False)
CELLS = frozenset((row, column) for row in range(3) for column in range(3))
STEPS = [(0, 1), (0, -1), (1, 0), (-1, 0), (1, -1), (-1, 1)]
MATE = "6k1/5ppp/8/8/8/8/8/R3K3 w - -"  # Ra8 mates


def joined(stones, axis):
    reached = {cell for cell in stones if cell[axis] == 0}
    for _ in stones:
        reached |= stones & {(r + down, c + right) for r, c in reached for down, right in STEPS}
    return any(cell[axis] == 2 for cell in reached)


@functools.cache
def winning(mine, theirs, axis):
    """Solves 3x3 Hex by brute force, for the mover who joins the two ends of `axis`."""
    free = CELLS - mine - theirs
    return sorted(
        c for c in free if joined(mine | {c}, axis) or not winning(theirs, mine | {c}, 1 - axis)
    )


def solver(world):
    """Sees only the observation, in which either mover joins top to bottom."""
    actions = []
    for obs in world.obs:
        mine, theirs = (frozenset(map(tuple, obs[..., i].nonzero().tolist())) for i in (0, 1))
        row, column = winning(mine, theirs, 0)[0]
        actions.append(3 * row + column)
    return Decision(torch.tensor(actions))


def write(path, *rows):
    path.write_text("".join(f"{r if isinstance(r, str) else json.dumps(r)}\n" for r in rows))
    return path


@pytest.fixture(scope="module")
def positions():
    """Distinct positions with either side to move, solved in the board's own frame."""
    rng, found = random.Random(0), {}
    for _ in range(300):
        moves = rng.sample(sorted(CELLS), rng.randrange(5))
        sides, seat = (frozenset(moves[::2]), frozenset(moves[1::2])), len(moves) % 2
        cells = {"moves": moves, "winning": winning(sides[seat], sides[1 - seat], seat)}
        found[sides] = {key: [f"{'abc'[c]}{r + 1}" for r, c in cells[key]] for key in cells}
    return [{"size": 3, **row} for row in found.values()]


@pytest.fixture
def solved(positions, tmp_path):
    other_board = {"size": 5, "moves": ["e5"], "winning": ["c3"]}
    return write(tmp_path / "solved.jsonl", *positions, other_board)


def run_of(agent, snapshots=1, **params):
    """Returns a run that a registered agent plays."""
    common.register_agent(name := f"agent-{len(runs.pandas())}", lambda *_: agent)
    run = runs.new_run(params={"agent": name, **(params or {"boardsize": 3})})
    for step in range(snapshots):
        storage.save_snapshot(run, {"step": torch.tensor(step)}, step=step)
    return run


def playing(move):
    return lambda world: Decision(world.parse_moves([move] * world.n_envs))


def test_a_solver_scores_1_and_a_forfeit_is_a_miss(solved, positions):
    won = sum(bool(row["winning"]) for row in positions)
    quitter = run_of(lambda w: Decision(w.seats, forfeits=dict.fromkeys(range(w.n_envs), "no")))
    table = probe([perfect := run_of(solver), quitter], solved).set_index("run")
    assert list(table) == ["snapshot", "accuracy", "stderr", "positions"]
    assert table.accuracy.to_dict() == {perfect: 1, quitter: 0}
    assert (table.positions == won).all() and won < len(positions) and (table.stderr > 0).all()


def test_random_moves_score_the_known_mean_whatever_the_files_order(solved, positions, tmp_path):
    chances = [len(p["winning"]) / (9 - len(p["moves"])) for p in positions if p["winning"]]
    run = run_of(RandomAgent())
    scores = [probe(run, solved, seed=seed).accuracy[0] for seed in range(4)]
    assert np.mean(scores) == pytest.approx(np.mean(chances), abs=0.06) and len(set(scores)) > 1
    assert probe(run, write(tmp_path / "back.jsonl", *positions[::-1])).accuracy[0] == scores[0]


@pytest.mark.parametrize("count", [20, 53, 200])
def test_two_errors_cover_the_true_share(count):
    found = np.arange(count + 1)
    errors = np.array([probing.standard_error(k, count) for k in found])
    shares = np.linspace(0.01, 0.99, 99)[:, None]
    covered = (binom.pmf(found, count, shares) * (abs(found / count - shares) < 2 * errors)).sum(1)
    assert covered.min() > 0.88 and 0.94 < covered.mean() < 0.97


def test_a_network_plays_its_likeliest_move(solved, positions):
    run, found = make_run(snapshots=1), []
    network = common.agent(run).network
    for row in (row for row in positions[:60] if row["winning"]):
        world = Hex.initial(1, 3)
        for move in row["moves"]:
            world = world.step(world.parse_moves([move]))[0]
        best = network(world.obs)[0].masked_fill(~world.valid, -torch.inf).argmax(1)
        found.append(world.move_names(best)[0] in row["winning"])
    table = probe(run, write(solved, *positions[:60]), nodes=1)
    assert table.accuracy[0] == np.mean(found) and table.attrs["channel"] == "probe-solved@1"


def test_the_channel_is_replaced_and_drawn(solved, positions):
    run = run_of(RandomAgent(), snapshots=3)
    first = probe(run, solved)
    table = probe(run, write(solved, *positions[:30]))
    assert table.accuracy[0] != first.accuracy[0]
    records = stats.records(run, "probe-solved")
    assert records[["step", "μ", "σ"]].to_numpy().tolist() == (
        table[["snapshot", "accuracy", "stderr"]].to_numpy().tolist()
    )
    storage.save_snapshot(run, {}, step=9)  # not probed, so not drawn
    data = analysis.grouped_curves(
        channel="probe-solved", figure=(figure := style.make_blank_figure())
    )
    assert data.accuracy.tolist() == table.accuracy.tolist() and "eelo" not in data
    (ax,) = figure.axes
    assert ax.get_ylabel() == "share of won positions solved\n(probe-solved)"
    assert ax.lines[0].get_xydata().tolist() == [[i, table.accuracy[0]] for i in range(3)]
    with pytest.raises(ArenaError, match="have probe-solved; `arena probe"):
        analysis.grouped_curves(channel="probe-other")


def test_the_command_goes_on_past_a_snapshot_that_fails(solved):
    run = make_run(snapshots=1)
    add_snapshot(run, poison=True)
    add_snapshot(run)
    words = ["probe", run, str(solved), "--nodes", "1", "--device", "cpu", "--format", "json"]
    done = CliRunner().invoke(app, [*words, "--quiet"])
    assert [row["snapshot"] for row in json.loads(done.stdout)] == [0, 2]
    assert isinstance(done.exception, arena.TournamentError)
    assert f"{run}:1@1 failed: The network gave NaN" in str(done.exception)
    assert stats.records(run, "probe-solved@1").step.tolist() == [1, 3]


def test_a_run_that_fails_throughout_keeps_its_results(solved):
    probe(run := run_of(solver), solved)
    common.register_agent("agent-0", lambda *_: 1 / 0)
    with pytest.raises(arena.TournamentError, match=r"ZeroDivisionError.*Nothing could be probed"):
        probe(run, solved)
    assert stats.records(run, "probe-solved")["μ"].tolist() == [1]


def test_a_users_game_with_numbered_moves(tmp_path):
    def perfect(world):
        return Decision(torch.tensor([np.argmax(pile_values(n)) for n in world.left.tolist()]))

    common.register_game("pile", Pile.initial)
    rows = [
        {
            "moves": [0] * taken,
            "winning": [a for a, v in enumerate(pile_values(9 - taken)) if v > 0],
        }
        for taken in range(9)
    ]
    table = probe(run_of(perfect, game="pile"), write(tmp_path / "pile.jsonl", *rows))
    assert (table.accuracy[0], table.positions[0]) == (1, sum(bool(r["winning"]) for r in rows))


def test_epd_gives_best_moves_and_moves_to_avoid(tmp_path):
    pytest.importorskip("pyspiel")
    file = write(
        tmp_path / "suite.epd",
        f'{MATE} bm Ra8#; id "bm Kd1; one";',
        f"{MATE.replace('6k1', '7k')} c0 not bm Kd1; bm Kd2 a1a8;",
        f"{MATE.replace('5ppp', '5pp1')} 3 20 am Ra8+;",
        f"{MATE.replace('5ppp', '6pp')} am Ra7;",
    )
    table = probe(run := run_of(playing("Ra8"), game="chess"), file)
    assert (table.accuracy[0], table.positions[0]) == (0.75, 4)
    with pytest.raises(ArenaError, match=r"line 1: in .*'Qa8' is not a legal move"):
        probe(run, write(file, f"{MATE} bm Qa8;"))
    with pytest.raises(ArenaError, match=r"line 1: in .*the position .* is not like"):
        probe(run, write(file, MATE.replace("-", "\N{EN DASH}") + " bm Ra8;"))


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ('{"moves": ["a1"], "winning": ["b2"]', "not JSON"),
        ('{"moves": [], "winning": ["b2"], "Winning": []}', "given twice"),
        ({"moves": ["a1"]}, 'no "winning"'),
        ({"moves": [1.5], "winning": []}, "list of names or actions"),
        ({"moves": [True], "winning": []}, "list of names or actions"),
        ({"moves": [0], "winning": ["b2"]}, "mixes"),
        ({"size": "3x3", "moves": [], "winning": []}, "side of the board"),
        ({"moves": ["a1", "a1"], "winning": []}, "'a1' is not legal"),
        ({"moves": ["c1"], "winning": ["b2", "c1"]}, "'c1' is not legal"),
        ({"moves": ["c1"], "winning": ["d4"]}, "not a cell"),
        ({"moves": "a1 b1 a2 b2 a3", "winning": []}, "ends the game"),
        ({"moves": ["a1"], "winning": ["c1"]}, "line 2 has this position with other"),
        ("a1 b2", "is no position"),
        (f'{MATE} id "bm Ra8;";', "no best move"),
        (f"{MATE} bm Ra8; {MATE} am Ra7;", "two positions"),
    ],
)
def test_a_bad_line_is_named(row, cause, tmp_path):
    file = write(tmp_path / "bad.jsonl", "# solved", {"moves": ["a1"], "winning": ["b2"]}, "", row)
    with pytest.raises(ArenaError, match=f"bad.jsonl, line 4: .*{cause}"):
        probe(run_of(solver), file)


def test_repeats_and_unknown_keys_are_pointed_out(tmp_path):
    rows = [{"moves": moves, "winning": ["b2"]} for moves in ("a1 a2 c3", "c3 a2 a1", "a1")]
    with pytest.warns(UserWarning, match="Left out 1 of the positions"):
        table = probe(run_of(playing("b2")), write(tmp_path / "twice.jsonl", *rows))
    assert table.positions[0] == 2
    with pytest.warns(UserWarning, match=r"Ignored 'sise' \(line 1\)"):
        probe_files.read_positions(str(write(tmp_path / "odd.jsonl", rows[0] | {"sise": 3})))


def test_positions_go_only_to_their_own_game_and_board(solved, tmp_path):
    small, large = run_of(solver), run_of(solver, boardsize=4)
    with pytest.warns(UserWarning, match="no won positions for hex size 4; it has them for size 3"):
        assert probe("*", solved).run.tolist() == [small]
    with pytest.raises(ArenaError, match="no won positions for hex size 4"):
        probe(large, solved)
    with pytest.raises(ArenaError, match=r"line 1: this could be for hex-3.* or hex-4"):
        probe("*", write(tmp_path / "any.jsonl", {"moves": ["a1"], "winning": ["b2"]}))


def test_a_file_from_windows_reads_the_same(solved, tmp_path):
    (other := tmp_path / "wide.jsonl").write_text(solved.read_text(), "utf-16", newline="\r\n")
    assert probe_files.read_positions(str(other)) == probe_files.read_positions(str(solved))


def test_mohexs_positions_are_all_legal_and_only_the_won_ones_count(data):
    file = data / "hex/solved.jsonl"
    rows = [json.loads(row) for row in file.read_text().splitlines()]
    made = {run_of(RandomAgent(), boardsize=size): size for size in (4, 5, 6, 7)}
    table = probe("*", file)
    won = [sum(r["size"] == made[run] and bool(r["winning"]) for r in rows) for run in table.run]
    assert table.positions.tolist() == won and len(won) == 4


def test_probing_one_snapshot_keeps_the_others_results(tmp_path):
    (path := tmp_path / "one.jsonl").write_text('{"moves": ["a1"], "winning": ["b2"]}')
    probe(run := make_run(snapshots=3), path)
    before = stats.records(run, "probe-one")
    assert probe(f"{run}:1", path).snapshot.tolist() == [1]
    assert stats.records(run, "probe-one").equals(before)
    with pytest.raises(ArenaError, match="give it as nodes"):
        probe(f"{run}:1@2", path)


def run_with_one_time(steps, tmp_path):
    """Returns a file, and a run whose snapshots share a time and score 0, 1/2 and 1 on it."""
    rows = [{"moves": ["a1"], "winning": ["b2", "c2"]}, {"moves": ["b1"], "winning": ["c2"]}]
    common.register_agent("scripted", lambda state, *_: playing(state["move"]))
    run = runs.new_run(params={"agent": "scripted", "boardsize": 3})
    for move, step in zip(["c3", "b2", "c2"], steps, strict=True):
        storage.save_snapshot(run, {"move": move}, **{} if step is None else {"step": step})
    share_a_time(run)
    return run, write(tmp_path / "two.jsonl", *rows)


def drawn_scores():
    data = analysis.grouped_curves(
        channel="probe-two", x="snapshot", figure=style.make_blank_figure()
    )
    return dict(zip(data.snapshot, data.accuracy, strict=True))


@pytest.mark.parametrize("steps", [(10, 20, 30), (None,) * 3, (10, 10, 30)])
def test_snapshots_that_share_a_time_keep_their_own_results(steps, tmp_path):
    (run, path), expected = run_with_one_time(steps, tmp_path), {}
    for idx in (1, 2, 0, 0, 1):
        probe(f"{run}:{idx}", path)
        expected[idx] = idx / 2
        assert drawn_scores() == expected and len(stats.records(run, "probe-two")) == len(expected)


def test_records_at_one_time_are_read_in_order_unless_some_are_missing(tmp_path):
    run, path = run_with_one_time([None] * 3, tmp_path)
    rows = [(share_a_time(run), None, (share, 0.1)) for share in (0.1, 0.2, 0.3)]
    stats.replace(run, "probe-two", "mean_std", rows, source="probe")
    probe(f"{run}:0", path)
    assert drawn_scores() == {0: 0, 1: 0.2, 2: 0.3}
    stats.replace(run, "probe-two", "mean_std", rows[1:], source="probe")
    with pytest.warns(UserWarning, match="cannot tell apart; probe it again"):
        probe(f"{run}:0", path)
    assert drawn_scores() == {0: 0}
