"""Times reading a PGN with engine comments, and shows that longer comments take no more memory.

    python benchmarks/reading_speed.py [CHECKOUT]

It compares with another checkout of eelo if given one, and else with a plain reader that takes a
step of Python for each token.
"""

import json
import os
import random
import re
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from machine import processor

REPEATS = 3
GAMES = 6600
SQUARES = [file + rank for file in "abcdefgh" for rank in "12345678"]


def write(path, pv):
    """Writes games as cutechess does, with `pv` more moves in each comment."""
    rng = random.Random(0)
    moves = [piece + x + to for piece in ("", *"NBRQK") for x in ("", "x") for to in SQUARES]
    line = " ".join(["", *SQUARES[:pv]])
    with open(path, "w") as file:
        for game in range(GAMES):
            white, black = rng.sample(["ash", "elm", "oak", "yew", "Zoë"], 2)
            result = rng.choice(["1-0", "0-1", "1/2-1/2"])
            tags = {"Event": "Test", "Site": "?", "Date": "2024.10.17", "Round": game // 2}
            tags |= {"White": white, "Black": black, "Result": result, "ECO": "A05"}
            tags |= {"GameDuration": "00:00:41", "PlyCount": 120, "TimeControl": "10+0.1"}
            file.writelines(f'[{tag} "{value}"]\n' for tag, value in tags.items())
            for ply in range(120):
                note = f"{rng.gauss(0, 1):+.2f}/{rng.randint(8, 30)} {rng.random():.3f}s{line}"
                file.write(" " if ply % 3 else "\n")
                file.write(f"{ply // 2 + 1}. " * (ply % 2 == 0) + rng.choice(moves))
                file.write(" {book}" if ply < 4 else f" {{{note}}}")
            file.write(f" {result}\n\n")


def plain(path):
    """Returns White's wins, having listed each game's moves."""
    games, outcomes = [[]], []
    for token in re.finditer(r"\[.*\]|\{[^}]*\}|[^\s{]+", Path(path).read_text()):
        if token[0] in ("1-0", "0-1", "1/2-1/2"):
            outcomes.append(token[0])
            games.append([])
        elif token[0][0] not in "[{" and (move := re.sub(r"\d+\.+|[!?+#]", "", token[0])):
            games[-1].append(move)
    return outcomes.count("1-0")


def measure(reader, path):
    """Prints the answer, the least CPU time, and how far reading raises the peak of memory."""
    from arena import ratings

    read = plain if reader == "plain" else lambda path: int(ratings.read(path).wins1.sum())
    seconds, before = [], resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    for _ in range(REPEATS):
        began = time.process_time()
        wins = read(path)
        seconds.append(time.process_time() - began)
    growth = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before
    print(json.dumps([wins, min(seconds), growth / 1024]))


def run(reader, path, checkout):
    command = [sys.executable, __file__, "--measure", reader, path]
    environment = os.environ | {"PYTHONPATH": str(checkout), "PYTHONDONTWRITEBYTECODE": "1"}
    return json.loads(subprocess.check_output(command, env=environment))


def main(checkout=None):
    print(processor())
    here = Path(__file__).resolve().parent.parent
    with tempfile.TemporaryDirectory() as folder:
        for pv in (0, 16):
            write(path := Path(folder, "games.pgn"), pv)
            wins, seconds, peak = run("eelo", path, here)
            other = run("eelo", path, checkout) if checkout else run("plain", path, here)
            assert wins == other[0]
            print(
                f"{path.stat().st_size / 1e6:.0f} MB, {GAMES:,} games: {seconds:.2f} s and "
                f"{peak:.0f} MB more memory; {checkout or 'a plain reader'} {other[1]:.2f} s and "
                f"{other[2]:.0f} MB; {other[1] / seconds:.1f}x"
            )


if __name__ == "__main__":
    if sys.argv[1:2] == ["--measure"]:
        measure(*sys.argv[2:])
    else:
        main(*sys.argv[1:])
