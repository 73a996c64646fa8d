"""A GTP engine for Hex that answers as MoHex does, and misbehaves on request.

It takes the first empty cell. `fake_engine.py FAULT STONES PIDS` commits that fault on a board with
that many stones, or with -1 on every board, and adds its process id to the file PIDS.
"""

import os
import sys
import time

fault, when, pids = sys.argv[1:4]
with open(pids, "a") as file:
    print(os.getpid(), file=file)
size, stones = 0, []
for line in sys.stdin:
    command, *arguments = line.split()
    answer = {"name": "MoHex", "version": os.environ.get("FAKE_VERSION", "2.0.CMake")}.get(
        command, ""
    )
    if command == "boardsize":
        size, stones = int(arguments[0]), []
    elif command == "play":
        stones.append(arguments[1])
    elif command == "param_mohex" and arguments[0] not in ("max_games", "reuse_subtree"):
        print(f"? Unknown parameter: {arguments[0]}\n", flush=True)
        continue
    elif command == "genmove":
        assert arguments[0] == "bw"[len(stones) % 2]
        cells = (f"{column}{row + 1}" for column in "abcdefg"[:size] for row in range(size))
        answer = next(cell for cell in cells if cell not in stones)
        if int(when) in (-1, len(stones)):
            if fault == "crash":
                sys.exit("out of cheese")
            if fault == "hang":
                open(f"{pids}.hung", "w").close()
                time.sleep(100)
            if fault == "noise":
                print("thinking...")
            answer = {"illegal": stones[0] if stones else "z9", "resign": "resign"}.get(
                fault, answer
            )
    print(f"= {answer}\n", flush=True)
