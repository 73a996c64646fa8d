"""The search, written to be read: one game at a time, in Python floats. Kernels must match it."""

from __future__ import annotations

import math
from dataclasses import dataclass, field

import torch

from .._kernels.random_bits import GOLDEN, MIX_1, MIX_2
from ..networks.outputs import Network
from ..worlds import World
from .calls import Outcome
from .settings import LOGIT_RANGE, Settings

_MASK = 2**64 - 1


def _mix(x: int) -> int:
    x = ((x ^ (x >> 30)) * MIX_1) & _MASK
    x = ((x ^ (x >> 27)) * MIX_2) & _MASK
    return x ^ (x >> 31)


def _draw_pair(seed: int, simulation: int, depth: int) -> tuple[float, float]:
    """Returns two uniform numbers in [0, 1)."""
    bits = _mix((_mix(seed & _MASK) + (simulation * 65536 + depth) * GOLDEN) & _MASK)
    return (bits >> 40) / 2**24, (bits & 0xFFFFFF) / 2**24


@dataclass
class Node:
    world: World
    total: float  # of the values backed up through here, for seat 0
    prior: dict[int, float]  # by legal action; empty if the game is over
    visits: int = 1
    children: dict[int, Node] = field(default_factory=dict)

    @property
    def sign(self) -> int:
        return 1 - 2 * int(self.world.seats[0])


def _evaluate_node(world: World, network: Network) -> Node:
    """Returns a new node for a one-game world, with the network's prior and value."""
    logits, value = network(world.obs)
    legal = {a: float(logits[0, a]) for a in world.valid[0].nonzero()[:, 0].tolist()}
    best = max(legal.values())
    weights = {a: math.exp(max(x - best, -LOGIT_RANGE)) for a, x in legal.items()}
    total = sum(weights.values())
    node = Node(world, 0.0, {a: w / total for a, w in weights.items()})
    node.total = node.sign * max(-1.0, min(1.0, float(value)))
    return node


def solve_policy(node: Node, c: float) -> dict[int, float]:
    """Returns the p that maximises Σ p·Q − λ·KL(prior ‖ p), by Grill et al. 2020, equation 8."""
    n = sum(child.visits for child in node.children.values())
    if n == 0:
        return node.prior
    lam = c * math.sqrt(n) / (n + len(node.prior))
    q = {}
    for action in node.prior:
        source = node.children.get(action, node)  # an untried action is worth the node's own mean
        q[action] = (1 + node.sign * source.total / source.visits) / 2
    best = max(q.values())

    def candidate(margin: float) -> dict[int, float]:
        return {a: lam * node.prior[a] / (margin + (best - q[a])) for a in q}

    low, high = 1e-30, lam
    for _ in range(48):
        middle = math.sqrt(low * high)
        low, high = (middle, high) if sum(candidate(middle).values()) > 1 else (low, middle)
    return candidate(high)


def _pick(weights: dict[int, float], u: float) -> int:
    """Returns the key that a uniform draw `u` picks, in proportion to the weights."""
    remaining = u * sum(weights.values())
    for key, weight in weights.items():
        remaining -= weight
        if remaining < 0:
            return key
    return next(reversed(weights))


def _choose(node: Node, c: float, u: tuple[float, float]) -> int:
    """Draws an action: first among the children and "untried", then among the untried actions."""
    p = solve_policy(node, c)
    untried = {a: x for a, x in p.items() if a not in node.children}
    action = _pick({-1: sum(untried.values()), **{a: p[a] for a in node.children}}, u[0])
    return _pick(untried, u[1]) if action == -1 else action


def _simulate(root: Node, network: Network, c: float, seed: int, simulation: int) -> None:
    """Descends to a new leaf or a finished game, and adds its value to each node on the way."""
    path: list[Node] = []
    node = root
    while node.prior:
        action = _choose(node, c, _draw_pair(seed, simulation, len(path)))
        path.append(node)
        if action not in node.children:
            world, transition = node.world.step(node.world.seats.new_tensor([action]))
            ended = Node(world, float(transition.rewards[0, 0]), {})
            leaf = ended if transition.terminal[0] else _evaluate_node(world, network)
            node.children[action] = leaf
            value = leaf.total
            break
        node = node.children[action]
    else:  # a finished game that the tree already holds
        value = node.total / node.visits
        path.append(node)
    for visited in path:
        visited.visits += 1
        visited.total += value


@torch.no_grad()
def search(
    world: World,
    network: Network,
    settings: Settings,
    seeds: torch.Tensor,
    noise: torch.Tensor | None = None,
) -> Outcome:
    """Searches each game with a fresh tree. `noise` is (n_envs, n_actions), for the root."""
    n, device = world.n_envs, world.seats.device
    actions = torch.zeros(n, dtype=torch.int64)
    policy, value = torch.zeros(n, world.n_actions), torch.zeros(n)
    for env, seed in enumerate(seeds.tolist()):
        root = _evaluate_node(world[torch.tensor([env], device=device)], network)
        if noise is not None:
            share = settings.noise
            root.prior = {
                a: (1 - share) * p + share * float(noise[env, a]) for a, p in root.prior.items()
            }
        for simulation in range(1, settings.nodes):
            _simulate(root, network, settings.c, seed, simulation)
        for action, p in solve_policy(root, settings.c).items():
            policy[env, action] = p
        actions[env] = _choose(root, settings.c, _draw_pair(seed, settings.nodes, 0))
        value[env] = root.sign * root.total / root.visits
    return Outcome(actions.to(device), policy.to(device), value.to(device))
