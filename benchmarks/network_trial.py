"""Counts the mistakes that the trial of a network catches, and its false alarms.

It trains networks of several games and sizes, in a store of its own unless TRACKING_ROOT names one
that it has filled before. Their snapshots of every stage, and untrained networks, are tried as they
are. Each run's newest is then tried with each usual mistake.
"""

import argparse
import functools
import os
import tempfile
import time

import torch

import arena
from arena import common
from arena.agents import FCModel, ResNet, SearchAgent
from arena.networks import mistakes
from arena.networks.boards import has_planes_last, locate_cells
from arena.networks.models import use_eval_mode
from arena.networks.quiz import make_quiz
from tracking import runs, storage

RUNS = [  # game, board size, network, width, depth, samples
    ("connect_four", None, "fc", 64, 2, 400_000),
    ("connect_four", None, "resnet", 16, 1, 100_000),
    ("hex", 3, "fc", 16, 1, 40_000),
    ("hex", 5, "fc", 32, 2, 100_000),
    ("hex", 5, "resnet", 8, 1, 40_000),
    ("hex", 7, "fc", 64, 2, 300_000),
    ("tic_tac_toe", None, "fc", 64, 2, 300_000),
    ("othello", 6, "fc", 64, 2, 200_000),
    ("gomoku", 7, "resnet", 16, 1, 100_000),
]
FAULTS = {
    "rows": mistakes.UPSIDE_DOWN,
    "planes": mistakes.RESHAPED,
    "negated": mistakes.NEGATED,
    "first": mistakes.FIRST_PLAYER,
}


def get_signs(game, obs):
    """Returns 1 where the first player is to move, and otherwise -1."""
    if game == "hex":
        return 1 - 2 * (obs.sum((1, 2, 3)) % 2)
    return 1 - 2 * obs.flatten(1)[:, -1]


def add_mistake(network, game, mistake):
    def forward(obs):
        x, shape = obs, tuple(obs.shape[1:])
        if game == "gomoku":
            cells = locate_cells(shape, obs.shape[1] // 3)
            x = obs[:, cells]
        last = x.shape == obs.shape and has_planes_last(shape)
        if mistake == "rows":
            x = x.flip(1 if last else 2)
        elif mistake == "planes":  # as if it had been trained with its planes at the other end
            n, a, b, c = x.shape
            x = (
                x.reshape(n, c, a, b).permute(0, 2, 3, 1)
                if last
                else x.reshape(n, b, c, a).permute(0, 3, 1, 2)
            )
        logits, values = network(torch.cat([x.flatten(1), obs[:, -1:]], 1) if obs.ndim == 2 else x)
        factors = {"negated": -1, "first": get_signs(game, obs)}
        return logits, values * factors.get(mistake, 1)

    return forward


def try_network(network, world, quiz):
    model = SearchAgent(network)._model(world)
    heads = functools.partial(model.run_heads, n_actions=world.n_actions)
    with use_eval_mode([model]):
        return mistakes.find_mistake(heads, model.reading, quiz)


def make_untrained(world, seed):
    """Returns a new network. Every other one has the firm opinions of a careless start."""
    torch.manual_seed(seed)
    kind = ResNet if seed % 4 > 1 and len(world.obs_shape) > 1 else FCModel
    network = kind(world.obs_shape, world.n_actions, 16, 1).eval()
    for weight in network.parameters() if seed % 2 else ():
        if weight.ndim > 1:
            torch.nn.init.kaiming_normal_(weight)
    return network


def measure_loss(network, wrong, world, params):
    """Returns the eElo that a mistake costs, at 16 nodes."""
    game = {key: params.get(key) for key in ("game", "boardsize")}
    pair = (SearchAgent(each, 16) for each in (network, wrong))
    return arena.match(*pair, games=128, progress=False, device="cpu", **game).eelo


def main(untrained):
    if runs.pandas().empty:
        for game, size, network, width, depth, samples in RUNS:
            options = {"game": game, "network": network, "samples": samples, "seed": 0}
            arena.train(size, width, depth, 16, snapshot_ratio=2, progress=False, **options)
    right = alarms = seconds = 0
    print("| Game | Network | " + " | ".join(FAULTS) + " |\n" + "|---" * 6 + "|")
    for run in runs.select("*"):
        params, world = runs.info(run)["params"], common.worlds(run, 1)
        game, quiz = params.get("game", "hex"), make_quiz(world)
        trained = [common.agent(run, idx).network for idx in storage.snapshots(run)]
        began = time.perf_counter()
        for network in [*trained, *(make_untrained(world, right + i) for i in range(untrained))]:
            if found := try_network(network, world, quiz):
                print("False alarm:", run, found)
            right, alarms = right + 1, alarms + bool(found)
        seconds += time.perf_counter() - began
        cells = []
        for name, fault in FAULTS.items():
            wrong = add_mistake(trained[-1], game, name)
            found = try_network(wrong, world, quiz)
            verdict = (
                "missed" if not found else "caught" if found.faults == (fault,) else "misnamed"
            )
            cells.append(f"{verdict} ({measure_loss(trained[-1], wrong, world, params):.1f})")
        title = f"{game} {params['boardsize'] or ''} | {params.get('network', 'fc')}"
        print(f"| {title} | " + " | ".join(cells) + " |", flush=True)
    print("In brackets is the eElo that each mistake costs.")
    print(f"{alarms} false alarms on {right} right networks, at {seconds / right:.2f} s each.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--untrained", type=int, default=8, help="networks for each run")
    with tempfile.TemporaryDirectory() as folder:
        os.environ.setdefault("TRACKING_ROOT", folder)
        main(parser.parse_args().untrained)
