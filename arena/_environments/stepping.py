"""Steps one process's environments in batches, in the main process or as a worker."""

from __future__ import annotations

import contextlib
import os
import threading
import time
from multiprocessing.connection import Connection

import numpy as np

from .._errors import ArenaError
from . import classic
from .opening import open_environment
from .turns import Environment, Source, Views, blame_errors

Line = tuple[int, ...]  # a game's seed, and then its actions
_POLL_SECONDS = 0.5
# Of n games, this times the root of n have a twin. Chance that they are likely to miss is then too
# rare to move a share of wins by its standard error.
_TWINS = 4


class _Twins:
    """Plays one game in two environments, to find chance that the trial's random games did not.

    The second has the same seed if chance is declared, and otherwise has `other_seed`.
    """

    def __init__(self, source: Source, env: Environment, twin: Environment, other_seed: int):
        self._source, self._env, self.twin, self._other_seed = source, env, twin, other_seed

    def reset(self, seed: int) -> None:
        self._env.reset(seed)
        self.twin.reset(seed if self._env.has_chance else self._other_seed)

    def play(self, action: int) -> None:
        self._env.play(action)
        self.twin.play(action)

    def observe(self) -> Views:
        view = self._env.make_view()
        if any((a != b).any() for a, b in zip(view, self.twin.make_view(), strict=True)):
            self._source.refuse_chance(self._env.has_chance)
        return view

    def write_view(self, views: Views, row: int) -> None:
        for whole, one in zip(views, self.observe(), strict=True):
            whole[row] = one[0]


class Stepper:
    """The environments of one process, by their tickets."""

    def __init__(self, source: Source) -> None:
        self._source, self._envs = source, dict[int, Environment]()
        self._games: dict[int, Environment | _Twins] = {}
        self._spare_twins: list[Environment] = []
        self._started = self._twinned = 0

    def _start_game(self, ticket: int) -> Environment | _Twins:
        if ticket not in self._envs:
            self._envs[ticket] = open_environment(self._source)
        if isinstance(last := self._games.get(ticket), _Twins):
            self._spare_twins.append(last.twin)
        env, self._started = self._envs[ticket], self._started + 1
        if self._twinned**2 >= _TWINS**2 * self._started:
            return env
        self._twinned += 1
        if classic.find_traits(env.env) is not None:
            return env
        twin = self._spare_twins.pop() if self._spare_twins else open_environment(self._source)
        return _Twins(self._source, env, twin, self._twinned << 20 | ticket)

    def step(
        self, tickets: np.ndarray, actions: np.ndarray | None, lines: dict[int, Line]
    ) -> Views:
        """Plays any action in each environment. Those in `lines` first start again and play it."""
        with blame_errors(self._source.title):
            for ticket, (seed, *moves) in lines.items():
                game = self._games[ticket] = self._start_game(ticket)
                game.reset(seed)
                for move in moves:
                    game.observe()
                    game.play(move)
                if actions is not None:
                    game.observe()
            env, games = self._envs[int(tickets[0])], map(self._games.__getitem__, tickets.tolist())
            views = Views.allocate(len(tickets), env.n_seats, env.n_actions, env.obs_shape)
            chosen = None if actions is None else actions.tolist()
            for row, game in enumerate(games):
                if chosen:
                    game.play(chosen[row])
                game.write_view(views, row)
        env.check_views(views)
        return views


def serve(parent: Connection, parent_id: int) -> None:
    """Runs in a worker. It answers a `Source` with its sample, and each step with its views."""

    def follow_parent() -> None:  # the pipe's closing would not end a step that never returns
        while os.getppid() == parent_id:
            time.sleep(_POLL_SECONDS)
        os._exit(1)

    threading.Thread(target=follow_parent, daemon=True).start()
    with contextlib.suppress(EOFError, ConnectionError):
        try:
            with blame_errors("Loading it"):
                source = parent.recv()
                sample = list(open_environment(source).sample_games())
            parent.send(sample)
            stepper = Stepper(source)
            while True:
                parent.send(stepper.step(*parent.recv()))
        except (ArenaError, MemoryError) as error:
            parent.send(error)
