"""Scores how well a network predicts short random games, at the cost of no search."""

from __future__ import annotations

import functools
from collections import deque
from dataclasses import dataclass

import torch

from ..worlds import World
from .positions import play_randomly

_MOVES, _FEWEST_GAMES, _MOST_GAMES = 16_000, 32, 512
_ENDING = 3  # the plies before a game's end at which the value is asked for its result
_CHOICES = 1024
_GUESSERS = 64
# Answers that vary by less than this say little, however they correlate. So an untrained network,
# whose answers are faint, scores about 0.
_FAINT = 0.1


def _correlate(answers: torch.Tensor, truths: torch.Tensor) -> float:
    """Returns the correlation of two centred series, less if either is faint."""
    scale = (answers.square().mean() + _FAINT**2) * (truths.square().mean() + _FAINT**2)
    return float(((answers * truths).mean() / scale.sqrt()).nan_to_num(0, 0, 0))


@dataclass(frozen=True)
class Quiz:
    """Positions from random games. Their rows come in four parts, of which the last three match.

    The parts are positions near a game's end, positions with a choice of moves, those after one
    such move, and those after another.
    """

    n_actions: int
    obs: torch.Tensor
    signs: torch.Tensor  # (rows,): 1 where seat 0 is to move, and otherwise -1
    results: torch.Tensor  # (endings,): how each game ended, for seat 0
    moves: torch.Tensor  # (choices, 2): the two moves
    rewards: torch.Tensor  # (choices, 2): seat 0's result if a move ends its game, or else NaN

    def shorten(self, size: int) -> Quiz:
        """Returns a quiz of at most so many endings and choices."""
        endings, choices = len(self.results), len(self.moves)
        some, picked = (torch.arange(0, n, max(1, -(-n // size))) for n in (endings, choices))
        rows = torch.cat([some, *(endings + part * choices + picked for part in range(3))])
        parts = self.results[some], self.moves[picked], self.rewards[picked]
        return Quiz(self.n_actions, self.obs[rows], self.signs[rows], *parts)

    def score(self, logits: torch.Tensor, values: torch.Tensor) -> float:
        """Returns a sum of three correlations, from a network's answer for each row.

        The first is of its values with the games' results. The second is of the move that its
        policy prefers with the one that turns out better, by the result or by its next value. The
        third is the same without the preferences that it has in any position, as for corners.
        """
        endings, choices = len(self.results), len(self.moves)
        signs, first = self.signs[:endings], values * self.signs
        guesses, results = first[:endings].clone(), self.results.clone()
        for seat in (signs > 0, signs < 0):  # or knowing who tends to move last would do
            guesses[seat] -= guesses[seat].mean()
            results[seat] -= results[seat].mean()
        here = slice(endings, endings + choices)
        after = self.rewards.where(~self.rewards.isnan(), first[here.stop :].view(2, choices).T)
        better = (4 * (after[:, 0] - after[:, 1]) * self.signs[here]).tanh()
        pairs = logits[here].gather(1, self.moves).clamp(min=-1e4)
        preferred = (pairs[:, 0] - pairs[:, 1]).tanh()
        # Each action's mean lead, from the choices that offer it, since others may be illegal.
        leads = torch.stack([preferred, -preferred], 1).flatten()
        habits = torch.zeros(self.n_actions).scatter_reduce(
            0, self.moves.flatten(), leads, "mean", include_self=False
        )[self.moves]
        particular = preferred - (habits[:, 0] - habits[:, 1])
        series = (guesses, results), (preferred, better), (particular, better)
        return sum(_correlate(*pair) for pair in series)

    @functools.cached_property
    def luck(self) -> float:
        """The typical size of the score of a network with firm but random opinions."""
        rng, obs = torch.Generator().manual_seed(0), self.obs.flatten(1)
        # Only a few actions get weights of their own, since a game may have thousands.
        shared = torch.arange(self.n_actions) % _GUESSERS
        answers = obs @ torch.randn(obs.shape[1], 2 * _GUESSERS, generator=rng)
        answers = answers / answers.square().mean().sqrt()
        policies, values = answers.split(_GUESSERS, 1)
        scores = [
            self.score(policies.roll(i, 1)[:, shared], value.tanh())
            for i, value in enumerate(values.T)
        ]
        return float(torch.tensor(scores).square().mean().sqrt())


def make_quiz(world: World) -> Quiz:
    """Plays seeded random games from a world on the CPU, and sets a quiz on them."""
    length = sum(going.n_envs for going, _, _ in play_randomly(world, 8)) / 8
    games = min(max(int(_MOVES / length), _FEWEST_GAMES), _MOST_GAMES)
    rng, recent = torch.Generator().manual_seed(1), deque[tuple[World, torch.Tensor]]([], _ENDING)
    parts: list[list[tuple[torch.Tensor, torch.Tensor]]] = [[], [], [], []]
    results, moves, rewards = [torch.zeros(0)], [torch.zeros(0, 2).long()], [torch.zeros(0, 2)]

    def ask(part: int, positions: World) -> None:
        parts[part].append((positions.obs, 1.0 - 2 * positions.seats))

    for going, numbers, transition in play_randomly(world, games):
        recent.append((going, numbers))
        if (ended := transition.terminal).any():
            for earlier, its_numbers in recent:
                ask(0, earlier[torch.isin(its_numbers, numbers[ended])])
                results.append(transition.rewards[ended, 0])
        picked = torch.rand(going.n_envs, generator=rng) < _CHOICES / (games * length)
        if (picked := picked & (going.valid.sum(1) > 1)).any():
            ask(1, choosing := going[picked])
            moves.append(torch.multinomial(choosing.valid.float(), 2, generator=rng))
            steps = [choosing.step(actions.contiguous()) for actions in moves[-1].T]
            for part, (after, _) in enumerate(steps, 2):
                ask(part, after)
            ends = [step.rewards[:, 0].where(step.terminal, torch.nan) for _, step in steps]
            rewards.append(torch.stack(ends, 1))
    obs, signs = map(torch.cat, zip(*(rows for part in parts for rows in part), strict=True))
    return Quiz(world.n_actions, obs, signs, *map(torch.cat, (results, moves, rewards)))
