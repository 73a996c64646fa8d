"""Measures snapshots with no opponent, on solved positions or a game's tree, and stores that."""

from __future__ import annotations

import functools
import json
import math
import os
import sys
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import pandas as pd
import torch

from tracking import TrackingError, stats, storage
from tracking._shared import Selection, flatten_selection, pick_params, write_basis

from ... import _loading, _probe_records, _registry
from ..._errors import AgentError, ArenaError, TournamentError, check_int, refuse_exits
from ..._kernels import hardware
from ..._ledger import names
from ..._ledger.versions import list_deciding_params
from ...agents import Decision, LanguageAgent
from ...evaluator.lineup import Lineup, blame_agent
from ...evaluator.seeding import spare_training_loop
from ...search.settings import RUNS_OWN, Settings
from ...worlds import World
from ..players import leagues
from ..players.player import Player
from . import probe_files, probe_positions
from .exploitability import CHANNEL, build_tree, measure_exploitability
from .probe_positions import PositionBatch, set_up_positions

_COLUMNS = {"run": str, "snapshot": int, "accuracy": float, "stderr": float, "positions": int}
_TREE_COLUMNS = {"run": str, "snapshot": int, CHANNEL: float, "nash_conv": float}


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


@torch.no_grad()
def _measure_accuracy(
    blocks: list[PositionBatch], device: torch.device, player: Player
) -> tuple[float, float]:
    """Returns the share of positions that a snapshot solves, and its error."""
    with blame_agent(lambda _: player.name):
        agent = player.load(device)
        registered = _loading.find_users_agent(_loading.read_params(player.run))
        if isinstance(agent, LanguageAgent) and not registered:  # a user's is left as it was made
            agent = functools.partial(_play_likeliest, agent)
        lineup = Lineup({player.name: agent}, blocks[0].world)
    found, positions = 0, sum(len(block.seeds) for block in blocks)
    for block in blocks:
        actions, forfeits = lineup.actions(block.world, torch.zeros_like(block.seeds), block.seeds)
        wins = block.winning.gather(1, actions[:, None])[:, 0]
        wins[list(forfeits)] = False
        found += int(wins.sum())
    return found / positions, standard_error(found, positions)


def _make_basis(player: Player, channel: str) -> dict[str, Any]:
    """Returns the params that a run's results hold for. On positions, any network is greedy."""
    spec = json.loads(player.spec)
    deciding = list_deciding_params(spec) if channel == CHANNEL or "agent" in spec else []
    deciding += ["nodes"] * bool(player.nodes and not channel.endswith(f"@{player.nodes}"))
    return {"params": pick_params(_loading.read_params(player.run), deciding)}


def _store_scores(players: list[Player], channel: str, scores: _probe_records.Scores) -> None:
    """Replaces the results of some of a run's snapshots, and keeps those of the others."""
    run, asked = players[0].run, {player.idx for player in players}
    try:
        with warnings.catch_warnings(action="ignore"):  # any damage is already a failure
            saved = storage.snapshots(run)
        if (others := saved.keys() - asked) and stats.exists(run, channel):
            old = _probe_records.read_scores(run, channel, saved)
            scores = scores | {idx: old[idx] for idx in others & old.keys()}
        _probe_records.write_scores(run, channel, saved, scores)
        write_basis(run, channel, _make_basis(players[0], channel))
    except (ArenaError, TrackingError, OSError) as error:
        warnings.warn(f"Could not store {channel} in {run}: {error}", stacklevel=4)


def _score_league(
    league: leagues.League,
    channel: str,
    measure: Callable[[Player], tuple[float, float]],
    failures: dict[str, str],
) -> Iterator[tuple[str, Any, float, float]]:
    """Stores and yields each snapshot's value and error. Those that fail go in `failures`."""
    for run in dict.fromkeys(player.run for player in league.snapshots):
        players = [player for player in league.snapshots if player.run == run]
        scores: dict[Any, tuple[float, float]] = {}
        for player in players:
            try:
                scores[player.idx] = measure(player)
            except AgentError as error:
                failures[player.name] = error.reason
            except (torch.OutOfMemoryError, MemoryError):
                failures[player.name] = "It ran out of memory; give it fewer nodes."
        if scores:  # a run that fails throughout, as with no plug-in, keeps the results that it had
            _store_scores(players, channel, scores)
        yield from ((run, p.idx, *scores[p.idx]) for p in players if p.idx in scores)


def _tabulate(
    rows: list[Any], columns: dict[str, Any], channel: str, failures: dict[str, str]
) -> pd.DataFrame:
    """Returns the table, or raises with it if any snapshot failed."""
    table = pd.DataFrame(rows, columns=list(columns)).astype(columns)
    table.attrs["channel"] = channel
    if failures:
        raise _ProbeError(failures, table)
    return table


def _probe_trees(selection: Selection, device: torch.device, progress: bool) -> pd.DataFrame:
    _registry.plugins.load_ambient()
    found, rows = leagues.group_runs(selection, [RUNS_OWN], failures := dict[str, str]()), []
    for league, tree in [(league, build_tree(league)) for league in found]:
        if progress:
            print(
                f"{league.rules}: {len(league.snapshots):,} snapshots, {tree.world.n_envs:,} "
                f"information states; the channel is {CHANNEL}, which is half of NashConv",
                file=sys.stderr,
            )
        measure = functools.partial(measure_exploitability, tree, device)
        scores = _score_league(league, CHANNEL, measure, failures)
        rows += [(run, idx, value, 2 * value) for run, idx, value, _ in scores]
    return _tabulate(rows, _TREE_COLUMNS, CHANNEL, failures)


@refuse_exits()
@spare_training_loop()
def probe(
    selection: Selection,
    file: str | os.PathLike[str] | None = None,
    *,
    exploitability: bool = False,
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
    docs/comparing.md has more.

    The file may be gzipped, and lines that start with `#` are skipped. Repeated positions count
    once, and a forfeit is a miss. A selection of one snapshot, such as `RUN:3`, keeps the others'
    records.

    With `exploitability` and no file, it measures what a best reply wins from each snapshot in a
    game, as a mean over both seats, by OpenSpiel's algorithm. That is half of NashConv, and goes in
    the channel `exploitability`. It is exact for the policy as it plays, with its run's `greedy`
    and `epsilon`. It needs a small zero-sum game of OpenSpiel's, and no search or memory.

    Args:
        selection: A selection, as `tracking.runs.select` takes it.
        file: A file with a position on each line: either JSON such as
            `{"size": 5, "moves": ["c3", "b4"], "winning": ["c4"]}`, or chess in EPD with `bm`.
        exploitability: Whether to measure that, in place of a file's positions.
        nodes: Search nodes for each move. None is each run's own count. A count that is given has
            its own channel, such as `probe-solved@16`.
        seed: The same seed gives the same searches.
        device: `cpu`, `cuda`, `cuda:N`, or `auto` for the GPU if there is one.
        progress: Whether to say, for each game and board size, how many positions there are and
            what random moves would score.

    Returns:
        A row for each snapshot, with its `run` and `snapshot`. `accuracy` is its share of the won
        `positions`, and `stderr` is that share's standard error, with the file taken as a random
        sample of positions. With `exploitability`, the columns are that and `nash_conv`.
        `attrs["channel"]` is the channel.

    Raises:
        TournamentError: If some snapshots failed. It is raised after the rest have been probed, and
            its `table` holds their rows.
        ArenaError: If a line of the file is malformed or has an illegal move, no selected run has a
            snapshot, the file has no won position for any of them, or their game has chance.
            With `exploitability`, if a game is too large, or not zero-sum.

    Example:
        ```python
        from pathlib import Path

        import arena

        Path("first.jsonl").write_text('{"moves": ["a1"], "winning": ["b2"]}')
        run = arena.train(boardsize=3, nodes=8, samples=2048, progress=False)
        print(arena.probe(run, "first.jsonl", progress=False))
        ```
    """
    if exploitability:
        if file is not None or nodes is not None:
            raise ArenaError("Exploitability is of a policy's whole game; give no file or nodes.")
        return _probe_trees(selection, hardware.resolve(device), progress)
    if file is None:
        raise ArenaError("Give a file of solved positions after the runs, or --exploitability.")
    if not isinstance(file, str | os.PathLike):
        raise ArenaError(f"file is the path of a .jsonl or .epd file, not {file!r:.60}.")
    search = Settings.from_options(nodes, greedy=True)
    seed, device = check_int("seed", seed, minimum=0), hardware.resolve(device)
    solved, failures = probe_files.read_positions(name := os.fspath(file)), dict[str, str]()
    _registry.plugins.load_ambient()
    found = leagues.group_runs(selection, [search], failures)
    for one in flatten_selection(selection):
        if names.selects_snapshot(one) and names.find_snapshot(one).nodes:
            raise ArenaError(f"A probe has one count of nodes; give it as nodes, and not in {one}.")
    suited, prepared = probe_positions.group_by_league(name, solved, found), []
    for league in found:  # all are set up first, so that a bad line is refused before any search
        if own := suited.get(league.rules):
            _registry.check_game(league.params)
            prepared.append((league, set_up_positions(name, own, league, device, seed)))

    channel, rows = _name_channel(name, nodes and search.nodes), []
    for league, blocks in prepared:
        chances = torch.cat([block.winning.sum(1) / block.world.valid.sum(1) for block in blocks])
        if progress:
            print(
                f"{league.rules}: {len(league.snapshots):,} snapshots, {len(chances):,} won "
                f"positions, where random moves score {chances.mean():.2f}; the channel is "
                + channel,
                file=sys.stderr,
            )
        measure = functools.partial(_measure_accuracy, blocks, device)
        rows += [(*row, len(chances)) for row in _score_league(league, channel, measure, failures)]
    return _tabulate(rows, _COLUMNS, channel, failures)
