"""The workloads in pgx + mctx and in OpenSpiel. Runs in the peers' own environment.

Usage: peers.py NAME WEIGHTS.npz GAME GAMES. It prints moves/s, leaving out compile time and
counting only the moves of unfinished games.
"""

import itertools
import os
import sys
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial

import numpy as np

BOARDSIZE, NODES = 7, 64
OPENSPIEL_SECONDS = 15


def mlp_forward(xp, weights, obs):
    for layer in ("trunk.1", "trunk.3"):
        obs = xp.tanh(obs @ weights[f"{layer}.weight"].T + weights[f"{layer}.bias"])
    value = xp.tanh(obs @ weights["value.weight"].T + weights["value.bias"])[..., 0]
    return obs @ weights["policy.weight"].T + weights["policy.bias"], value


def forward(xp, weights, obs):
    if "trunk.1.weight" in weights:
        return mlp_forward(xp, weights, obs)
    h = obs @ weights["intake.weight"].T + weights["intake.bias"]
    for i in range(sum(key.endswith("alpha") for key in weights)):
        block = xp.maximum(h, 0) @ weights[f"blocks.{i}.weight"].T + weights[f"blocks.{i}.bias"]
        h = h + weights[f"blocks.{i}.alpha"] * block
    value = xp.tanh(h @ weights["value.weight"].T + weights["value.bias"])[..., 0]
    return h @ weights["policy.weight"].T + weights["policy.bias"], value


def folded(weights):
    """Returns a ResNet's weights with each batch norm folded in, and laid out as XLA likes."""
    result = {
        key: value for key, value in weights.items() if ".conv" not in key and ".norm" not in key
    }
    for layer in (
        key.removesuffix(".conv.weight") for key in weights if key.endswith("conv.weight")
    ):
        scale = weights[f"{layer}.norm.weight"] / np.sqrt(
            weights[f"{layer}.norm.running_var"] + 1e-5
        )
        result[f"{layer}.kernel"] = weights[f"{layer}.conv.weight"].transpose(2, 3, 1, 0) * scale
        result[f"{layer}.bias"] = (
            weights[f"{layer}.norm.bias"] - weights[f"{layer}.norm.running_mean"] * scale
        )
    return result


def resnet_forward(weights, obs):
    import jax

    def conv(layer, x):
        layout = ("NHWC", "HWIO", "NHWC")
        y = jax.lax.conv_general_dilated(
            x, weights[f"{layer}.kernel"], (1, 1), "SAME", dimension_numbers=layout
        )
        return y + weights[f"{layer}.bias"]

    def head(name, h):
        flat = jax.nn.relu(conv(f"{name}_planes", h)).transpose(0, 3, 1, 2).reshape(len(h), -1)
        return flat @ weights[f"{name}.weight"].T + weights[f"{name}.bias"]

    h = jax.nn.relu(conv("stem", obs.transpose(0, 2, 3, 1)))
    for i in range(sum(key.endswith("first.kernel") for key in weights)):
        h = jax.nn.relu(h + conv(f"blocks.{i}.second", jax.nn.relu(conv(f"blocks.{i}.first", h))))
    return head("policy", h), jax.numpy.tanh(head("value", h))[:, 0]


def pgx_game(game):
    """Returns pgx's environment, its first state, and a function from states to eelo's `obs`."""
    import jax
    import jax.numpy as jnp
    import pgx
    from pgx._src.games.hex import GameState
    from pgx.hex import Hex, State

    if game == "hex":
        # pgx's own initial state is always 11x11. Its last action is the swap, which stays illegal.
        empty = State(
            observation=jnp.zeros((BOARDSIZE, BOARDSIZE, 4), bool),
            legal_action_mask=jnp.arange(BOARDSIZE**2 + 1) < BOARDSIZE**2,
            _player_order=jnp.int32([0, 1]),
            _x=GameState(board=jnp.zeros(BOARDSIZE**2, jnp.int32)),
        )
        return Hex(size=BOARDSIZE), empty, lambda state: state.observation[..., :2]

    def observe(state):
        mine, theirs = state.observation[..., 0], state.observation[..., 1]
        second = jnp.broadcast_to(state._step_count[:, None, None] % 2 == 1, mine.shape)
        if game == "othello":
            return jnp.stack([~(mine | theirs), mine, theirs, second], 1)
        seats = jnp.where(second, theirs, mine), jnp.where(second, mine, theirs)
        return jnp.stack([*seats, ~(mine | theirs), second], 1)[:, :, ::-1]

    env = pgx.make(game)
    return env, env.init(jax.random.key(0)), observe


def mctx_speed(networks, game, games):
    import jax
    import jax.numpy as jnp
    import mctx

    env, empty, observe = pgx_game(game)
    if resnet := "stem.conv.weight" in networks[0]:
        networks = [folded(weights) for weights in networks]

    def judge(weights, state):
        obs, legal = observe(state).astype(jnp.float32), state.legal_action_mask
        flat = obs.reshape(len(obs), -1)
        logits, value = resnet_forward(weights, obs) if resnet else forward(jnp, weights, flat)
        if game == "hex":
            logits, legal = jnp.pad(logits, ((0, 0), (0, 1))), legal.at[:, -1].set(False)
        return jnp.where(legal, logits, -1e9), value, legal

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
        return jax.tree.map(lambda x: jnp.repeat(jnp.asarray(x)[None], games, 0), empty)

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


def policies_speed(networks, game, games):
    """Jits whole matches, and runs only the mover's network. It takes the best size of batch."""
    import jax
    import jax.numpy as jnp
    import pgx

    env, pairs = pgx.make(game), np.array(list(itertools.permutations(range(len(networks)), 2)))
    stacked = jax.tree.map(lambda *each: jnp.stack(each), *networks)
    if is_leduc := game == "leduc_holdem":  # whose observation in pgx has four more entries
        stacked["trunk.1.weight"] = jnp.pad(stacked["trunk.1.weight"], ((0, 0), (0, 0), (0, 4)))

    def match(pair, key):
        def move(carried):
            state, key, ply, moves = carried
            weights = jax.tree.map(lambda x: x[pair[ply % 2]], stacked)
            obs = state.observation.reshape(games, -1).astype(jnp.float32)
            logits = jnp.where(state.legal_action_mask, mlp_forward(jnp, weights, obs)[0], -1e9)
            key, draw = jax.random.split(key)
            following = jax.vmap(env.step)(state, jax.random.categorical(draw, logits))
            moving = ~state.terminated
            if is_leduc:  # a seat may move twice in a row, and waiting beats running both networks
                moving &= (state.current_player != state._first_player) == ply % 2
                keep = jax.vmap(lambda go, *both: jax.tree.map(partial(jnp.where, go), *both))
                following = keep(moving, following, state)
            return following, key, ply + 1, moves + moving.sum()

        start = jax.vmap(env.init)(jax.random.split(key, games)), key, 0, 0
        return jax.lax.while_loop(lambda carried: ~carried[0].terminated.all(), move, start)[3]

    def speed(together):
        play = jax.jit(jax.vmap(match) if together > 1 else lambda p, k: match(p[0], k[0]))
        batches = pairs.reshape(-1, together, 2)
        keys = list(jax.random.split(jax.random.key(0), batches.shape[:2]))
        play(batches[0], keys[0]).block_until_ready()
        began = time.perf_counter()
        with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
            moves = sum(pool.map(lambda *args: int(play(*args).sum()), batches, keys))
        return moves / (time.perf_counter() - began)

    return max(map(speed, (1, 15) if games < 1000 else (1,)))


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


def openspiel_speed(networks, *_):
    """It plays one game at a time, so a sample of whole games on each core gives its rate."""
    cores = len(os.sched_getaffinity(0))
    with ProcessPoolExecutor(cores) as pool:
        return sum(pool.map(_openspiel_worker, [networks] * cores, range(cores)))


if __name__ == "__main__":
    stacked = np.load(sys.argv[2])
    networks = [
        {key: stacked[key][i] for key in stacked} for i in range(len(stacked["value.bias"]))
    ]
    speeds = {"mctx": mctx_speed, "openspiel": openspiel_speed, "policies": policies_speed}
    print(speeds[sys.argv[1]](networks, sys.argv[3], int(sys.argv[4])))
