"""A network that plays its own move, with no search."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.utils._pytree import tree_flatten, tree_map, tree_map_only, tree_unflatten

from .._errors import ArenaError
from ..networks.models import Model, use_eval_mode
from ..networks.onnx_network import OnnxNetwork
from ..networks.outputs import convert_to_tensor
from ..search.backends import Searcher, choose_backend
from ..search.calls import Request
from ..search.cpu.mlps import find_mlp
from ..search.policies import choose_actions
from ..search.settings import Settings
from ..worlds import World
from .protocol import Decision, resolve_seeds
from .searching import NetworkAgent, make_decision, move_alone


def is_recurrent(network: Any) -> bool:
    return callable(getattr(network, "initial_state", None))


class _ArrayFunction:
    """Calls a function with NumPy's arrays, or with tensors if it has refused those from the start.

    Arrays go first, since torch's layers refuse them, whereas NumPy's code may misread a tensor.
    """

    def __init__(self, function: Any) -> None:
        self.function = function
        self._takes_arrays: bool | None = None

    def __call__(self, *inputs: Any) -> Any:
        if self._takes_arrays is False:
            return self.function(*inputs)
        arrays = tree_map_only(torch.Tensor, lambda tensor: tensor.cpu().numpy(), inputs)
        try:
            result, self._takes_arrays = self.function(*arrays), True
        except Exception as error:
            if self._takes_arrays:
                raise
            try:
                result, self._takes_arrays = self.function(*inputs), False
            except Exception as other:
                raise ArenaError(
                    f"The policy fails on NumPy's arrays ({error!r:.200}) and on tensors "
                    f"({other!r:.200})."
                ) from error
        return result


class PolicyAgent(NetworkAgent):
    """A network that plays its own move, with no search, as PPO's and DQN's do.

    Illegal actions are masked, and the network runs in eval mode. A network that has
    `initial_state(n_envs)` is recurrent: `network(obs, state)` returns its outputs and then the new
    state, which may be any nest of tensors that each have one axis for the games. The evaluator
    keeps a state for each game and seat, from the end of any book's opening.

    Two greedy policies would repeat one game, so the evaluator opens their games with a few random
    moves, unless it has `openings`.

    Args:
        network: A module, or any function of arrays, such as NumPy's or JAX's. It takes
            (n, *obs_shape) observations, and returns (n, n_actions) logits, probabilities or
            Q-values. Outputs after the first, such as a critic's, are ignored.
        greedy: Whether to play the best legal action, and not draw one. Q-values need this.
        epsilon: The share of moves that are made uniformly at random, from 0 to 1.

    Raises:
        ArenaError: If `network` cannot be called, or `greedy` or `epsilon` is out of range.

    Example:
        ```python
        from arena.agents import PolicyAgent
        from arena.worlds import Hex
        from torch import nn

        network = nn.Sequential(nn.Flatten(), nn.Linear(18, 64), nn.Tanh(), nn.Linear(64, 9))
        print(PolicyAgent(network, greedy=True)(Hex.initial(2, 3)).actions)
        ```
    """

    _policy_only = True

    def __init__(self, network: Any, greedy: bool = False, epsilon: float = 0.0) -> None:
        if not callable(network) or isinstance(network, type):
            raise ArenaError(f"network must be a module or a function, not {network!r:.60}.")
        self.greedy = greedy
        self.epsilon = epsilon
        self._function = _ArrayFunction(network)
        super().__init__(network)

    def _check_settings(self) -> Settings:
        if not isinstance(self.greedy, bool | np.bool_):
            raise ArenaError(f"greedy must be true or false, not {self.greedy!r:.60}.")
        return Settings(1, greedy=bool(self.greedy), searches=False, epsilon=self.epsilon)

    def _can_stack(self) -> bool:
        return type(self) is PolicyAgent and not is_recurrent(self.network)

    def _get_function(self) -> Any:
        if isinstance(self.network, nn.Module | OnnxNetwork):
            return self.network
        if self._function.function is not self.network:
            self._function = _ArrayFunction(self.network)
        return self._function

    def _make_bare_model(self) -> Model:
        function = self._run_two_turns if is_recurrent(self.network) else self._get_function()
        return Model(function, None, policy_only=True)

    def _choose_backend(self, world: World) -> Searcher:
        model = self._make_bare_model()
        if weights := find_mlp(model, world.obs_shape, world.n_actions):  # its trace tells all
            return choose_backend(replace(model, weights=weights), world, self._check_settings())
        return super()._choose_backend(world)

    def _advance(self, obs: torch.Tensor, state: Any) -> tuple[Any, Any]:
        """Returns a recurrent network's first output, and its new state."""
        model = Model(self._get_function(), None)
        obs = model.convert_inputs(obs)
        state = tree_map(lambda part: convert_to_tensor(part).to(obs.device), state)
        with use_eval_mode([model]):
            result = self._get_function()(obs, state)
        if not isinstance(result, tuple | list) or len(result) < 2:
            raise ArenaError("A recurrent network must return its logits, and last its new state.")
        return result[0], result[-1]

    def _run_two_turns(self, obs: torch.Tensor) -> Any:
        """Stands in for a recurrent network when it is tried, so that its state has an effect."""
        state = self.network.initial_state(len(obs))
        return self._advance(obs, self._advance(obs.clone(), state)[1])[0]

    def __call__(
        self, world: World, *, seeds: torch.Tensor | None = None, state: Any = None
    ) -> Decision:
        """Picks a move in each game.

        Args:
            world: The games to move in.
            seeds: (n_envs,) int64, one for each game. None draws them from torch's generator.
            state: For a recurrent network, its `initial_state`, or the `Decision.state` of this
                seat's last turn in these games.

        Returns:
            A decision that holds `actions`, each action's chance as `policy`, and any new `state`.

        Raises:
            NetworkError: If the network gives NaN or infinity.
            ArenaError: If the network does not fit the world, the rows of its batch affect each
                other, or it is recurrent and has no `state`.
        """
        if not is_recurrent(self.network):
            return move_alone(self, world, seeds)
        if state is None:
            raise ArenaError(
                "A recurrent policy needs its state, which the evaluator keeps; to call it "
                "yourself, give state=network.initial_state(n_envs), and then each Decision.state."
            )
        seeds, settings = resolve_seeds(world, seeds), self._check_settings()
        model = self._model(world)
        output, state = self._advance(world.obs, state)
        logits, _ = model.reading.apply(*model.split(output, world.n_envs, world.n_actions))
        outcome = choose_actions(logits, Request(world, seeds, settings, seeds))
        return replace(make_decision(outcome, settings), state=state)

    def __repr__(self) -> str:
        name = getattr(self.network, "__name__", type(self.network).__name__)
        return f"PolicyAgent({name}, greedy={self.greedy}, epsilon={self.epsilon})"


class RecurrentMover:
    """Moves for a recurrent policy, with each game's state packed in a row of `size` floats.

    A row's first entry says whether it holds a state, so a row of zeros is a new game's.
    """

    def __init__(self, agent: PolicyAgent) -> None:
        self._agent = agent
        (two, self._nest), (three, _) = map(self._make_initial_parts, (2, 3))
        self._axes = []  # the games', in each part
        for small, large in zip(two, three, strict=True):
            axes = np.flatnonzero(np.not_equal(small.shape, large.shape))
            if len(axes) != 1 or small.shape[axes[0]] != 2:
                raise ArenaError(
                    "Each tensor of initial_state(n_envs) must have one axis of length n_envs, "
                    f"but for 2 games one has the shape {tuple(small.shape)}."
                )
            self._axes.append(int(axes[0]))
        self._blanks = [part.select(axis, 0) for part, axis in zip(two, self._axes, strict=True)]
        self.size = 1 + sum(blank.numel() for blank in self._blanks)

    def _make_initial_parts(self, n_envs: int) -> tuple[list[torch.Tensor], Any]:
        with torch.no_grad():
            parts, nest = tree_flatten(self._agent.network.initial_state(n_envs))
        return list(map(convert_to_tensor, parts)), nest

    def _pack(self, parts: list[Any], rows: torch.Tensor) -> torch.Tensor:
        moved = (part.movedim(axis, 0) for part, axis in zip(parts, self._axes, strict=True))
        columns = [part.reshape(len(rows), -1).to(rows) for part in moved]
        return torch.cat([torch.ones_like(rows[:, :1]), *columns], 1)

    def __call__(self, world: World, seeds: torch.Tensor, memory: torch.Tensor) -> Decision:
        """Moves in each game, and updates its row of `memory`."""
        rows = memory[:, : self.size]
        initial = self._pack(self._make_initial_parts(len(rows))[0], rows)
        sizes = [blank.numel() for blank in self._blanks]
        columns = rows.where(rows[:, :1] > 0, initial)[:, 1:].split(sizes, 1)
        parts = [
            part.reshape(-1, *blank.shape).movedim(0, axis).to(blank.dtype).contiguous()
            for part, blank, axis in zip(columns, self._blanks, self._axes, strict=True)
        ]
        decision = self._agent(world, seeds=seeds, state=tree_unflatten(parts, self._nest))
        new = list(map(convert_to_tensor, tree_flatten(decision.state)[0]))
        if [part.shape for part in new] != [part.shape for part in parts]:
            raise ArenaError("A recurrent network's new state must be shaped as initial_state's.")
        rows[:] = self._pack(new, rows)
        return decision
