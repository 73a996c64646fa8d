"""Small games and players whose right answers are known."""

from dataclasses import dataclass

import torch

from arena.agents import Decision, FCModel, RandomAgent
from arena.worlds import Hex, TensorWorld, Transition


@dataclass
class Pile(TensorWorld):
    """Take 1 to 3 stones; the last stone wins, unless taken alone, which draws.

    Taking two earns another turn, so the seats do not alternate.
    """

    left: torch.Tensor
    seats: torch.Tensor
    size: int

    @classmethod
    def initial(cls, n_envs, size=9, device="cpu"):
        left = torch.full((n_envs,), size or 9, device=device)
        return cls(left, torch.zeros_like(left), size or 9)

    @property
    def valid(self):
        return torch.arange(3, device=self.device) < self.left[:, None]

    @property
    def obs(self):
        return torch.nn.functional.one_hot(self.left, self.size + 1).float()

    def step(self, actions):
        left = self.left - actions - 1
        terminal = left == 0
        first = (terminal & (actions > 0)) * (1.0 - 2 * self.seats)
        seats = torch.where(actions == 1, self.seats, 1 - self.seats)
        world = type(self)(torch.where(terminal, self.size, left), seats * ~terminal, self.size)
        return world, Transition(terminal, torch.stack([first, -first], 1))


def pile_values(left):
    """Returns each legal action's value under perfect play."""
    values = []
    for take in range(1, min(3, left) + 1):
        if take == left:
            values.append(int(take > 1))
        else:
            values.append(max(pile_values(left - take)) * (1 if take == 2 else -1))
    return values


class Fixed:
    """Plays the first legal action, or the last."""

    def __init__(self, last=False):
        self.last = last

    def __call__(self, world):
        order = torch.arange(1, world.n_actions + 1, device=world.seats.device)
        return Decision((world.valid * (order if self.last else order.flip(0))).argmax(1))


def network(world, width=24, depth=2, seed=0, **options):
    """Returns a network whose blocks matter and whose policy is far from even."""
    with torch.random.fork_rng(devices=[]), torch.no_grad():
        torch.default_generator.manual_seed(seed)
        model = FCModel(world.obs_shape, world.n_actions, width, depth, **options)
        for block in model.blocks:
            block.alpha.uniform_(-1, 1)
        model.policy.weight *= 8
        model.value.weight *= 3
    return model.to(world.seats.device)


class ConvNet(torch.nn.Module):
    """A network such as users bring: convolutions, batch norm, dropout and a skip."""

    def __init__(self, obs_shape, n_actions, width=8, depth=None):
        super().__init__()
        nn, (planes, rows, columns) = torch.nn, obs_shape
        self.stem = nn.Conv2d(planes, width, 3, padding=1)
        self.block = nn.Sequential(
            nn.Conv2d(width, width, 3, padding=1), nn.BatchNorm2d(width), nn.Dropout(0.5)
        )
        self.heads, self.gain = nn.Linear(width * rows * columns, n_actions + 1), 3

    def forward(self, obs):
        h = self.stem(obs).relu()
        out = self.heads((h + self.block(h)).relu().flatten(1)) * self.gain
        return out[:, :-1], out[:, -1:].tanh()


def conv_net(world, seed=0, kind=ConvNet):
    with torch.random.fork_rng(devices=[]), torch.no_grad():
        torch.default_generator.manual_seed(seed)
        model = kind(world.obs_shape, world.n_actions)
        model.block[1].running_mean.normal_()
        model.block[1].running_var.uniform_(0.5, 2)
    return model.to(world.seats.device).eval()


def positions(n_envs, boardsize, device="cpu"):
    """Returns Hex games at every stage, with both seats to move."""
    return midgames(Hex.initial(n_envs, boardsize, device), boardsize**2 * 0.9)


def midgames(world, longest):
    """Plays from none to `longest` random moves in a world's games."""
    n_envs, device = world.n_envs, world.seats.device
    lengths = torch.linspace(0, longest, n_envs, device=device).long()
    for move in range(int(lengths.max())):
        going = lengths > move
        seeds = torch.arange(n_envs, device=device)[going] * 1000 + move
        world[going] = world[going].step(RandomAgent()(world[going], seeds=seeds).actions)[0]
    return world


def finish(evaluator):
    results = []
    while not evaluator.finished():
        results += evaluator.step()
    return results


def assert_agree(outcome, expected, rows=slice(None)):
    names = ("policy", "actions", "value")
    policy, actions, value = (getattr(outcome, name).cpu()[rows] for name in names)
    # Rounding can tip a draw the other way, after which that game's two trees differ.
    same = (policy - expected.policy.cpu()).abs().amax(1) < 2e-3
    assert (~same).sum() <= 1
    assert torch.equal(actions[same], expected.actions.cpu()[same])
    assert torch.allclose(value[same], expected.value.cpu()[same], atol=1e-4)
