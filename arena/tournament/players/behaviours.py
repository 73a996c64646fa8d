"""Observes what a game, a network, an agent or an engine does, and compares that with a record.

Ledgers hold these samples, so a change to the positions or to a sample's form replays users' games.
"""

from __future__ import annotations

import functools
import hashlib
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch

from tracking._shared import get_user_errors

from ... import _loading
from ..._errors import NetworkError
from ...agents import Agent, Engine
from ...agents.baselines import draw_random_moves, draw_uniform
from ...agents.searching import NetworkAgent
from ...evaluator.lineup import Lineup
from ...evaluator.seeding import seed_generators
from ...networks.examining import find_reading
from ...networks.models import Model, use_eval_mode
from ...networks.outputs import Reading
from ...worlds import World
from ...worlds.moves.replaying import WorldFunc, deal_samples
from ...worlds.traits import get_traits

Sample = dict[str, Any]
ROUNDED = ("observations", "rewards", "values", "policy")  # the keys that rounding may move

_GAMES, _LONGEST, _FEWEST_GAMES, _HALF_LIFE = 100, 2_000, 8, 100  # the second and last in moves
# A rare deal or payoff takes more games to meet, so batches go on to so many, or so many moves.
_BATCHES, _ENOUGH_MOVES = 20, 5_000
_OPENING, _ENDING = 3, 5  # so many positions are the start, and one in so many is a game's last
_NETWORK_STRIDE = 3  # a network gives numbers, and so needs fewer positions than an agent does
_SEEDS, _DRAWS = 4, 12  # an agent's moves in each position, if it repeats itself and if not
# Differences up to these shares are rounding. A network may compute in 16 bits.
_GAME_ROUNDING, _NETWORK_ROUNDING, _MOVES_ROUNDING = 1e-4, 0.02, 0.01
_LEAST_LOG = -10.0  # a rarer move is never played, and its logit is rounded coarsely
_SHUFFLES, _CLEAR = 200, 5.0  # the second in standard deviations


def _draw_weights(seed: int, count: int) -> torch.Tensor:
    """Returns numbers from -1 to 1, which are the same on every machine."""
    return 2 * draw_uniform(torch.tensor([seed]), count)[0] - 1


def round_numbers(values: Any, digits: int) -> list[float]:
    return [float(f"{value:.{digits}g}") for value in np.ravel(values).tolist()]


def _measure_gap(a: Any, b: Any, least: float = 1e-2) -> float:
    """Returns the root mean square of two lists' difference, as a share of their size."""
    a, b = np.asarray(a, float), np.asarray(b, float)
    if a.shape != b.shape:
        return np.inf
    return float(np.linalg.norm(a - b) / (max(np.linalg.norm(a), np.linalg.norm(b)) + least))


def _start_games(worldfunc: WorldFunc, batch: int = 0) -> World:
    world = worldfunc(1)
    return deal_samples(world, _GAMES, batch) if get_traits(world).has_chance else worldfunc(_GAMES)


def _play_at_random(
    worldfunc: WorldFunc, batch: int = 0
) -> Iterator[tuple[int, torch.Tensor, World, Any]]:
    """Yields each ply of some seeded games, with their numbers, their world and its transition."""
    world, games = _start_games(worldfunc, batch), torch.arange(_GAMES)
    for ply in range(batch * _LONGEST, (batch + 1) * _LONGEST):
        after, transition = world.step(draw_random_moves(world, ply))
        yield ply, games, world, transition
        going = ~transition.terminal.cpu()
        if (ply + 1) % _HALF_LIFE == 0 and going.sum() > _FEWEST_GAMES:
            going &= going.cumsum(0) % 2 == 0
        if not going.any():
            return
        world, games = after if going.all() else after[going.to(after.seats.device)], games[going]


def choose_positions(worldfunc: WorldFunc) -> World:
    """Returns positions from every stage of a game, which are the same on every call."""
    chosen = _start_games(worldfunc)
    for ply, games, world, transition in _play_at_random(worldfunc):
        drawn = draw_uniform((games << 32) + ply, 1)[:, 0] * (ply + 1) < 1  # a reservoir of one
        last = (games % _ENDING == 0) & transition.terminal.cpu()
        if (taken := (drawn | last) & (games >= _OPENING)).any():
            device = world.seats.device
            chosen[games[taken].to(device)] = world[taken.to(device)]
    return chosen


class GameBehaviour:
    """The turns, legal moves, results and observations of seeded random games."""

    def __init__(self, worldfunc: WorldFunc) -> None:
        steps, traits, moves = hashlib.sha256(), get_traits(worldfunc(1)), 0
        has_amounts = traits.has_scores or traits.has_tables
        seen, paid = torch.zeros((2, _GAMES), dtype=torch.float64)
        for batch in range(_BATCHES if traits.is_listed else 1):
            for ply, games, world, transition in _play_at_random(worldfunc, batch):
                exact = [world.seats, world.valid, transition.terminal, transition.rewards]
                if has_amounts:  # which rounding may move
                    paid[games] += exact.pop().cpu().double() @ _draw_weights(ply, traits.n_seats)
                for tensor in exact:
                    steps.update(tensor.cpu().to(torch.int8).contiguous().numpy().tobytes())
                obs = world.obs.cpu().flatten(1).double()
                seen[games] += obs @ _draw_weights(ply, obs.shape[1])
                moves += len(games)
            if moves >= _ENOUGH_MOVES:
                break
        self.sample = {"steps": steps.hexdigest()[:16], "observations": round_numbers(seen, 6)}
        if has_amounts:
            self.sample["rewards"] = round_numbers(paid, 6)

    def matches(self, recorded: Sample) -> bool:
        gaps = (
            _measure_gap(self.sample["observations"], recorded.get("observations")),
            _measure_gap(self.sample.get("rewards", 0), recorded.get("rewards", 0), least=1e-30),
        )
        return self.sample["steps"] == recorded.get("steps") and max(gaps) <= _GAME_ROUNDING


class NetworkBehaviour:
    """A network's values, and a projection of its policy, as the search reads them.

    Loading it as an agent tries it in many ways, so that waits until it differs from a record.
    """

    def __init__(
        self, load_network: Callable[[], Any], load: Callable[[], NetworkAgent], positions: World
    ) -> None:
        self._load_network, self._positions = load_network, positions
        self._load = functools.cache(load)

    @property
    def was_misread(self) -> bool:
        return _loading.was_misread(self._load())

    def _observe(self, model: Model, reading: Reading | None) -> Sample | None:
        """Returns a sample, or None for NaN. With no reading, it finds one from these positions."""
        world, rows = self._positions, slice(None, None, _NETWORK_STRIDE)
        valid = world.valid[rows].cpu()
        with use_eval_mode([model]), seed_generators(0, world.seats.device), torch.no_grad():
            heads = model.run_heads(world.obs[rows].clone(), world.n_actions)
        policy, value = (head.cpu() for head in heads)
        logits, values = (reading or find_reading(policy, value, valid)).apply(policy, value)
        logs = logits.masked_fill(~valid, -torch.inf).log_softmax(1).clamp(min=_LEAST_LOG) * valid
        logs = (logs - logs.sum(1, keepdim=True) / valid.sum(1, keepdim=True)) * valid
        policy = (logs * _draw_weights(0, logs.numel()).view_as(logs)).sum(1)
        if not (policy + values).isfinite().all():
            return None
        return {"values": round_numbers(values, 4), "policy": round_numbers(policy, 4)}

    def _observe_agent(self) -> Sample:
        model = self._load()._model(self._positions)
        if not (sample := self._observe(model, model.reading)):
            raise NetworkError(0)
        return sample

    @functools.cached_property
    def sample(self) -> Sample:
        return self._observe_agent()

    @functools.cached_property
    def _untried(self) -> Sample | None:
        try:
            return self._observe(Model(self._load_network(), None), None)
        except get_user_errors():  # the agent will fail too, and say why
            return None

    def matches(self, recorded: Sample) -> bool:
        def measure_gaps(a: Sample, b: Sample) -> np.ndarray:
            return np.array([_measure_gap(a[key], b.get(key)) for key in a])

        if self._untried and measure_gaps(self._untried, recorded).max() <= _NETWORK_ROUNDING:
            return True
        noise = measure_gaps(self.sample, self._observe_agent())  # its own, which no seed stills
        return bool((measure_gaps(self.sample, recorded) <= _NETWORK_ROUNDING + 2 * noise).all())


def draw_alike(a: np.ndarray, b: np.ndarray) -> bool:
    """Tells whether two (draws, positions) arrays of moves could come from one random player.

    It is a permutation test, of whether each array agrees with itself more than with the other,
    and of whether one agrees with itself more than the other does.
    """
    moves, n = np.concatenate([a, b]).T, len(a)
    rng, halves = np.random.default_rng(0), np.repeat([1, -1], n)
    shuffled = rng.permuted(np.tile(halves, (_SHUFFLES, 1)), axis=1)
    sides = np.vstack([halves, shuffled])
    same = moves[:, :, None] == moves[:, None, :]
    apart = np.einsum("pij,si,sj->ps", same, sides, sides, optimize=True) / n**2
    narrower = same.sum(2) @ sides.T / n**2
    for statistic in (apart, narrower):  # by position, and then by split
        chance = statistic[:, 1:]
        spread = np.sqrt(chance.var(1).sum() + 0.25)  # a few odd positions prove nothing
        if abs(statistic[:, 0].sum() - chance.mean(1).sum()) > _CLEAR * spread:
            return False
    return True


class AgentBehaviour:
    """An agent's moves under several seeds, and whether the same seeds give the same moves."""

    def __init__(self, load: Callable[[], Agent], positions: World) -> None:
        self._load, self._positions = load, positions
        self._first = self._draw(0)

    def _draw(self, number: int, agent: Agent | None = None) -> list[int]:
        """Returns a move for each position, or -1 for a forfeit. With no agent, it makes one."""
        games = torch.arange(self._positions.n_envs, device=self._positions.seats.device)
        world = self._positions[games]  # an agent may write to the one that it is given
        with seed_generators(number, games.device), torch.no_grad():
            lineup = Lineup({0: agent or self._load()}, world)
            moves, forfeits = lineup.actions(world, games * 0, (games << 32) + number)
        moves[list(forfeits)] = -1
        return moves.tolist()

    @functools.cached_property
    def sample(self) -> Sample:
        repeats = self._draw(0) == self._first
        draws = [self._first, self._draw(1)]
        if repeats and draws[1] == self._first:
            return {"moves": [self._first], "repeats": True}
        agent = self._load() if repeats else None  # or its randomness may come with each making
        draws += [self._draw(number, agent) for number in range(2, _SEEDS if repeats else _DRAWS)]
        return {"moves": draws, "repeats": repeats}

    def matches(self, recorded: Sample) -> bool:
        if "moves" not in recorded:
            return False
        if recorded["moves"][0] == self._first:
            return True
        shape = _SEEDS if recorded["repeats"] or self.sample["repeats"] else _DRAWS, _GAMES
        then, now = (np.resize(each["moves"], shape) for each in (recorded, self.sample))
        if recorded["repeats"] and self.sample["repeats"]:
            return bool((then != now).mean() <= _MOVES_ROUNDING)
        return draw_alike(then, now)


class EngineBehaviour:
    """The checksums of an engine's program, and of the files that its arguments and options name.

    Its moves would not do, since they may depend on the clock.
    """

    def __init__(self, engine: Engine) -> None:
        self.sample: Sample = {"files": []}
        for path in engine._find_files():
            with path.open("rb") as file:
                self.sample["files"].append(hashlib.file_digest(file, "sha256").hexdigest()[:16])

    def matches(self, recorded: Sample) -> bool:
        return self.sample == recorded


# Each has a `sample`, which is JSON, and `matches`, which tells whether an earlier one was alike.
Behaviour = GameBehaviour | NetworkBehaviour | AgentBehaviour | EngineBehaviour
