"""The progress line."""

import io
import os
import pty
import re
import sys

import pytest
import torch
from stocking import make_run

import arena
from arena import ChunkEvaluator, Progress
from arena._ledger import Ledger
from arena.agents import RandomAgent
from arena.tournament.rounds import RoundRunner
from arena.worlds import Hex
from tracking._support.progress import Meter


def hex4(n_envs):
    return Hex.initial(n_envs, 4)


def show_every_report(monkeypatch, terminal=False):
    monkeypatch.setattr(sys, "stderr", screen := io.StringIO())
    screen.isatty = lambda: terminal
    for name in ("_LOG_SECONDS", "_REDRAW_SECONDS"):
        monkeypatch.setattr(f"tracking._support.progress.{name}", 0)
    return screen


def read_reports(screen):
    """Returns the percentage, the games and their total from each line of progress."""
    lines = re.findall(r"(\d+)%[^%]*? ([\d,]+)/([\d,]+) games", screen.getvalue())
    return [[int(number.replace(",", "")) for number in line] for line in lines]


@pytest.mark.parametrize("terminal", [False, True])
def test_the_percentage_is_that_of_the_count_beside_it(monkeypatch, terminal):
    screen = show_every_report(monkeypatch, terminal)
    torch.manual_seed(0)
    evaluator = ChunkEvaluator(hex4, {0: RandomAgent(), 1: RandomAgent()}, 100)
    while not evaluator.finished():
        evaluator.step()
        evaluator.progress.report()
    for games in (999, 1000):
        Progress(games, 1000, 0, 1, 0, 1.0, games / 1000).report()
    numbers = read_reports(screen)
    assert len(numbers) > 12 and [99, 999, 1000] in numbers
    assert all(percent == 100 * games // total for percent, games, total in numbers)


def test_a_terminal_that_has_no_size_shows_the_whole_line(monkeypatch):
    reader, writer = pty.openpty()
    assert os.get_terminal_size(writer) == (0, 0)
    with open(reader, "rb", buffering=0) as screen, open(writer, "w") as terminal:
        monkeypatch.setattr(sys, "stderr", terminal)
        Meter().show(1, "8/8 games", last=True)
        print("end", file=terminal, flush=True)
        shown = b""
        while b"end" not in shown:
            shown += screen.read(4096)
    assert re.search(rb"100%.* 8/8 games", shown)


def test_a_log_gets_a_line_only_now_and_then(capsys):
    meter = Meter()
    for done in range(101):
        meter.show(done / 100, f"{done} runs", last=done == 100)
    assert capsys.readouterr().err == "  0% 0 runs\n100% 100 runs\n"


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("stop", [{"budget": 400}, {"target_error": 0.4, "budget": 2000}])
def test_an_adaptive_schedules_rounds_share_one_line_that_ends_once(monkeypatch, stop):
    run, rounds, play = make_run(4, snapshots=4), [], RoundRunner.play
    monkeypatch.setattr(RoundRunner, "play", lambda *args: rounds.append(1) or play(*args))
    screen = show_every_report(monkeypatch)
    arena.play(run, ladder="off", device="cpu", **stop)
    percents, games, totals = zip(*read_reports(screen), strict=True)
    assert len(rounds) > 1 and list(games) == sorted(games) and 100 not in percents[:-1]
    stored = Ledger().games("hex-4/v1", list(Ledger().names()))
    assert games[-1] == totals[-1] == stored.to_numpy().sum()
