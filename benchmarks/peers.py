"""The small workload in pgx + mctx and in OpenSpiel. Runs in the peers' own environment.

Usage: peers.py NAME WEIGHTS.npz. It prints moves/s, leaving out compile time and counting only
the moves of unfinished games.
"""

import itertools
import os
import sys
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import numpy as np

BOARDSIZE, NODES, GAMES = 7, 64, 64
OPENSPIEL_SECONDS = 15


def forward(xp, weights, obs):
    h = obs @ weights["intake.weight"].T + weights["intake.bias"]
    for i in range(sum(key.endswith("alpha") for key in weights)):
        block = xp.maximum(h, 0) @ weights[f"blocks.{i}.weight"].T + weights[f"blocks.{i}.bias"]
        h = h + weights[f"blocks.{i}.alpha"] * block
    value = xp.tanh(h @ weights["value.weight"].T + weights["value.bias"])[..., 0]
    return h @ weights["policy.weight"].T + weights["policy.bias"], value


def mctx_speed(networks):
    import jax
    import jax.numpy as jnp
    import mctx
    from pgx._src.games.hex import GameState
    from pgx.hex import Hex, State

    env, cells = Hex(size=BOARDSIZE), BOARDSIZE**2
    # pgx's own initial state is always 11x11. Its last action is the swap, which stays illegal.
    no_swap = jnp.arange(cells + 1) < cells
    empty = State(
        observation=jnp.zeros((BOARDSIZE, BOARDSIZE, 4), bool),
        legal_action_mask=no_swap,
        _player_order=jnp.int32([0, 1]),
        _x=GameState(board=jnp.zeros(cells, jnp.int32)),
    )

    def judge(weights, state):
        obs = state.observation[..., :2].reshape(-1, 2 * cells).astype(jnp.float32)
        logits, value = forward(jnp, weights, obs)
        legal = state.legal_action_mask & no_swap
        return jnp.where(legal, jnp.pad(logits, ((0, 0), (0, 1))), -1e9), value, legal

    def expand(weights, _, action, state):
        mover, state = state.current_player, jax.vmap(env.step)(state, action)
        logits, value, _ = judge(weights, state)
        reward = state.rewards[jnp.arange(len(mover)), mover]
        going = ~state.terminated
        return mctx.RecurrentFnOutput(
            reward=reward, discount=-1.0 * going, prior_logits=logits, value=value * going
        ), state

    @jax.jit
    def move(weights, key, state):
        logits, value, legal = judge(weights, state)
        root = mctx.RootFnOutput(prior_logits=logits, value=value, embedding=state)
        found = mctx.gumbel_muzero_policy(weights, key, root, expand, NODES - 1, ~legal)
        return jax.vmap(env.step)(state, found.action)

    def start():
        return jax.tree.map(lambda x: jnp.repeat(jnp.asarray(x)[None], GAMES, 0), empty)

    networks, key = jax.tree.map(jnp.asarray, networks), jax.random.key(0)
    jax.block_until_ready(move(networks[0], key, move(networks[0], key, start())))

    def match(pair):
        state, moves = start(), 0
        for ply in itertools.count():
            if not (live := int((~state.terminated).sum())):
                return moves
            moves += live
            state = move(
                networks[pair[ply % 2]], jax.random.fold_in(key, hash((pair, ply)) % 2**31), state
            )

    # XLA runs most of a search on one core, so a match on each core is its best use of the machine.
    began = time.perf_counter()
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        moves = sum(pool.map(match, itertools.permutations(range(len(networks)), 2)))
    return moves / (time.perf_counter() - began)


def _openspiel_worker(networks, seed):
    import pyspiel
    from open_spiel.python.algorithms import mcts

    game = pyspiel.load_game("hex", {"board_size": BOARDSIZE})

    class Evaluator(mcts.Evaluator):
        def __init__(self, weights):
            self.weights, self.known = weights, {}

        def infer(self, state):
            key = tuple(state.history())
            if key not in self.known:
                obs = np.zeros((BOARDSIZE**2, 2), np.float32)
                obs[key[len(key) % 2 :: 2], 0] = obs[key[1 - len(key) % 2 :: 2], 1] = 1
                self.known[key] = forward(np, self.weights, obs.ravel())
            return self.known[key]

        def evaluate(self, state):
            value = float(self.infer(state)[1]) * (1 - 2 * state.current_player())
            return np.array([value, -value])

        def prior(self, state):
            legal = state.legal_actions()
            weights = np.exp(self.infer(state)[0][legal])
            return list(zip(legal, (weights / weights.sum()).tolist(), strict=True))

    rng, moves, began = np.random.RandomState(seed), 0, time.perf_counter()
    for pair in itertools.cycle(itertools.permutations(networks, 2)):
        bots = [
            mcts.MCTSBot(
                game, 1.25, NODES, Evaluator(weights), solve=False, random_state=rng,
                child_selection_fn=mcts.SearchNode.puct_value,
            )
            for weights in pair
        ]  # fmt: skip
        state = game.new_initial_state()
        while not state.is_terminal():
            state.apply_action(bots[state.current_player()].step(state))
            moves += 1
        if time.perf_counter() - began > OPENSPIEL_SECONDS:
            return moves / (time.perf_counter() - began)


def openspiel_speed(networks):
    """It plays one game at a time, so a sample of whole games on each core gives its rate."""
    cores = len(os.sched_getaffinity(0))
    with ProcessPoolExecutor(cores) as pool:
        return sum(pool.map(_openspiel_worker, [networks] * cores, range(cores)))


if __name__ == "__main__":
    stacked = np.load(sys.argv[2])
    networks = [
        {key: stacked[key][i] for key in stacked} for i in range(len(stacked["value.bias"]))
    ]
    print({"mctx": mctx_speed, "openspiel": openspiel_speed}[sys.argv[1]](networks))
