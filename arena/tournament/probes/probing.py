"""Asks snapshots for their moves in solved positions, and stores the share that they get right."""

from __future__ import annotations

import functools
import math
import os
import sys
import warnings
from pathlib import Path
from typing import Any

import pandas as pd
import torch

from tracking import TrackingError, stats, storage
from tracking._shared import Selection, flatten_selection

from ... import _loading, _probe_records, _registry
from ..._errors import AgentError, ArenaError, TournamentError, check_int, refuse_exits
from ..._kernels import hardware
from ..._ledger import names
from ...agents import Agent, Decision, LanguageAgent
from ...evaluator.lineup import Lineup, blame_agent
from ...search.settings import Settings
from ...worlds import World
from ..players import leagues
from ..players.player import Player
from . import probe_files, probe_positions
from .probe_positions import PositionBatch

_COLUMNS = {"run": str, "snapshot": int, "accuracy": float, "stderr": float, "positions": int}


class _ProbeError(TournamentError):
    """Some snapshots of a probe failed, and `table` holds the others' results."""

    _ENDINGS = "Nothing could be probed.", "The rest were probed."


def standard_error(found: int, positions: int) -> float:
    """Returns a share's standard error after Agresti and Coull, which is not 0 at 0 or 1."""
    share = (found + 2) / (positions + 4)
    return math.sqrt(share * (1 - share) / (positions + 4))


def _name_channel(name: str, nodes: int | None) -> str:
    """Returns the channel of a file's results. `analysis.curve_data` knows it by its prefix."""
    stem = "stdin" if name == "-" else Path(name.removesuffix(".gz")).stem
    return f"probe-{stem[:200]}" + ("" if nodes is None else f"@{nodes}")


def _play_likeliest(agent: LanguageAgent, world: World, *, seeds: torch.Tensor) -> Decision:
    """Returns a language model's likeliest move, or what it wrote if it gives no policy."""
    decision = agent(world, seeds=seeds)
    return decision if decision.policy is None else Decision(decision.policy.argmax(1))


def _load_greedy_agent(player: Player, device: torch.device) -> Agent:
    """Loads a snapshot to play its likeliest move. A registered agent is left as it was made."""
    agent = player.load(device)
    if isinstance(agent, LanguageAgent) and not _loading.find_users_agent(
        _loading.read_params(player.run)
    ):
        return functools.partial(_play_likeliest, agent)
    return agent


@torch.no_grad()
def _count_solved(player: Player, blocks: list[PositionBatch], device: torch.device) -> int:
    """Returns the number of positions in which a snapshot plays a winning move."""
    with blame_agent(lambda _: player.name):
        lineup = Lineup({player.name: _load_greedy_agent(player, device)}, blocks[0].world)
    found = 0
    for block in blocks:
        actions, forfeits = lineup.actions(block.world, torch.zeros_like(block.seeds), block.seeds)
        wins = block.winning.gather(1, actions[:, None])[:, 0]
        wins[list(forfeits)] = False
        found += int(wins.sum())
    return found


def _probe_run(
    players: list[Player],
    blocks: list[PositionBatch],
    device: torch.device,
    failures: dict[str, str],
) -> list[tuple[Any, ...]]:
    """Returns the table's rows for a run's snapshots. Those that fail are added to `failures`."""
    rows, positions = [], sum(len(block.seeds) for block in blocks)
    for player in players:
        try:
            found = _count_solved(player, blocks, device)
        except AgentError as error:
            failures[player.name] = error.reason
        except (torch.OutOfMemoryError, MemoryError):
            failures[player.name] = "It ran out of memory; give it fewer nodes."
        else:
            score = found / positions, standard_error(found, positions)
            rows.append((player.run, player.idx, *score, positions))
    return rows


def _store_scores(run: str, channel: str, rows: list[tuple[Any, ...]], asked: set[Any]) -> None:
    """Replaces the results of the snapshots `asked`, and keeps those of the others."""
    try:
        with warnings.catch_warnings(action="ignore"):  # any damage is already a failure
            saved = storage.snapshots(run)
        scores = {idx: (accuracy, stderr) for _, idx, accuracy, stderr, _ in rows}
        if (others := saved.keys() - asked) and stats.exists(run, channel):
            old = _probe_records.read_scores(run, channel, saved)
            scores |= {idx: old[idx] for idx in others & old.keys()}
        _probe_records.write_scores(run, channel, saved, scores)
    except (ArenaError, TrackingError, OSError) as error:
        warnings.warn(f"Could not store {channel} in {run}: {error}", stacklevel=3)


def _announce(rules: str, snapshots: int, blocks: list[PositionBatch], channel: str) -> None:
    chances = torch.cat([block.winning.sum(1) / block.world.valid.sum(1) for block in blocks])
    print(
        f"{rules}: {snapshots:,} snapshots, {len(chances):,} won positions, where random moves "
        f"score {chances.mean():.2f}; the channel is {channel}",
        file=sys.stderr,
    )


@refuse_exits()
def probe(
    selection: Selection,
    file: str | os.PathLike[str],
    *,
    nodes: int | None = None,
    seed: int = 0,
    device: str | torch.device = "auto",
    progress: bool = True,
) -> pd.DataFrame:
    """Measures the share of won positions in which each selected snapshot finds a winning move.

    A snapshot plays the likeliest move of its search, and does not draw one. An agent from
    `register_agent` plays whichever move it returns. Each run is asked the positions of its own
    game and board size, and lost ones are left out. Its results replace any earlier ones in a
    channel that is named after the file: `probe-solved` for `solved.jsonl`.
    docs/probes.md has more.

    The file may be gzipped, and lines that start with `#` are skipped. Repeated positions count
    once, and a forfeit is a miss. A selection of one snapshot, such as `RUN:3`, keeps the others'
    records.

    Args:
        selection: A selection, as `tracking.runs.select` takes it.
        file: A file with a position on each line: either JSON such as
            `{"size": 5, "moves": ["c3", "b4"], "winning": ["c4"]}`, or chess in EPD with `bm`.
        nodes: Search nodes for each move. None is each run's own count. A count that is given has
            its own channel, such as `probe-solved@16`.
        seed: The same seed gives the same searches.
        device: `cpu`, `cuda`, `cuda:N`, or `auto` for the GPU if there is one.
        progress: Whether to say, for each game and board size, how many positions there are and
            what random moves would score.

    Returns:
        A row for each snapshot, with its `run` and `snapshot`. `accuracy` is its share of the won
        `positions`, and `stderr` is that share's standard error, with the file taken as a random
        sample of positions. `attrs["channel"]` is the channel.

    Raises:
        TournamentError: If some snapshots failed. It is raised after the rest have been probed, and
            its `table` holds their rows.
        ArenaError: If a line of the file is malformed or has an illegal move, no selected run has a
            snapshot, or the file has no won position for any of them.

    Example:
        ```python
        from pathlib import Path

        import arena

        Path("first.jsonl").write_text('{"moves": ["a1"], "winning": ["b2"]}')
        run = arena.train(boardsize=3, nodes=8, samples=2048, progress=False)
        print(arena.probe(run, "first.jsonl", progress=False))
        ```
    """
    if not isinstance(file, str | os.PathLike):
        raise ArenaError(f"file is the path of a .jsonl or .epd file, not {file!r:.60}.")
    search = Settings.from_options(nodes, greedy=True)
    seed, device = check_int("seed", seed, minimum=0), hardware.resolve(device)
    solved, failures = probe_files.read_positions(name := os.fspath(file)), dict[str, str]()
    _registry.plugins.load_ambient()
    found = leagues.group_runs(selection, [search], failures)
    if named := [
        p
        for p in flatten_selection(selection)
        if names.selects_snapshot(p) and names.find_snapshot(p).nodes
    ]:
        raise ArenaError(
            f"A probe has one count of nodes; give it as nodes, and not in {named[0]}."
        )
    suited, prepared = probe_positions.group_by_league(name, solved, found), []
    for league in found:  # all are set up first, so that a bad line is refused before any search
        if league.rules in suited:
            _registry.check_game(league.params)
            blocks = probe_positions.set_up_positions(
                name, suited[league.rules], league, device, seed
            )
            prepared.append((league, blocks))

    channel, rows = _name_channel(name, nodes and search.nodes), []
    for league, blocks in prepared:
        if progress:
            _announce(league.rules, len(league.snapshots), blocks, channel)
        for run in dict.fromkeys(player.run for player in league.snapshots):
            players = [player for player in league.snapshots if player.run == run]
            # A run that fails throughout, as with no plug-in, keeps the results that it had.
            if of_run := _probe_run(players, blocks, device, failures):
                _store_scores(run, channel, of_run, {player.idx for player in players})
            rows += of_run
    table = pd.DataFrame(rows, columns=list(_COLUMNS)).astype(_COLUMNS)
    table.attrs["channel"] = channel
    if failures:
        raise _ProbeError(failures, table)
    return table
