"""Hex on a GPU: a kernel makes each new leaf, and another may run `FCModel` on its board.

`boards` is (rows, stride, SPAN): each node's board in its mover's frame, with the mover's labels
positive.
"""

from __future__ import annotations

from collections.abc import Sequence

import torch
import triton
import triton.language as tl

from ..._errors import NetworkError
from ...networks.stack import Stack, Weights
from ...worlds.games.hex.gpu import find_row, place, transpose_cell
from ..calls import Outcome, Request
from . import graphs, hex_network
from .forest import TILE, Forest
from .tree import find_rows


@triton.jit(do_not_specialize=["size"])
def play(
    clock: tl.tensor,
    envs: tl.tensor,
    marks: tl.tensor,
    steps: tl.tensor,
    boards: tl.tensor,
    kinds: tl.tensor,
    valid: tl.tensor,
    size: tl.tensor,
    SPAN: tl.constexpr,
    stride: tl.tensor,
    GAMES: tl.constexpr,
) -> None:
    """Takes each game's step, and writes its new leaf's board, kind and legal actions."""
    row, env = find_rows(envs, GAMES)
    parent, step = row * stride + tl.load(steps + 2 * row), tl.load(steps + 2 * row + 1)
    grows, move = (env >= 0) & (step >= 0), tl.maximum(step, 0).to(tl.int32)
    sign = tl.where(tl.load(marks + parent, grows, 1) < 0, -1.0, 1.0)
    action, before = tl.arange(0, SPAN)[None, :], boards + parent * SPAN

    # The parent's board is read transposed, which is the order that the next mover sees.
    source = transpose_cell(action, size)
    on_board = grows[:, None] & (action < size * size)
    labels = tl.load(before[:, None] + source, on_board, 0).to(tl.int32)
    alone = 3 + tl.where(sign < 0, transpose_cell(move, size), move)
    joined, label, won = place(before, labels, move, 1, find_row(move, size), alone, grows, size)
    labels = tl.where(on_board & (joined | (source == move[:, None])), label[:, None], labels)

    leaf = row * stride + tl.load(clock)
    tl.store(boards + leaf[:, None] * SPAN + action, (-labels).to(tl.int16))
    tl.store(kinds + row, tl.where(won, 2 * sign, -sign))
    tl.store(valid + row[:, None] * size * size + action, (labels == 0).to(tl.uint8), on_board)


class Leaves:
    """As `general.Leaves`, but it keeps only boards, and never waits for the device."""

    def __init__(self, trees: Forest) -> None:
        self._trees, self._world = trees, (world := trees.request.world)
        groups = world._groups.reshape(-1, world.boardsize, world.boardsize)
        facing = torch.where(world.seats[:, None, None] == 0, groups, -groups.mT)
        roots = facing.flatten(1)[trees.envs]
        self.boards = trees.allocate(torch.int16, trees.stride, trees.span)
        self.boards[:, 0, : world.n_actions] = roots
        kinds = (1 - 2 * world.seats[trees.envs]).float()
        self._found = {"kinds": kinds, "valid": (roots == 0).byte().contiguous()}

    def expand(self, at_root: bool) -> dict[str, torch.Tensor]:
        if not at_root:
            size = self._world.boardsize
            self._trees.launch(play, 1, boards=self.boards, size=size, **self._found)
        return dict(self._found)

    def observe(self) -> torch.Tensor:
        n, clock = self._world.n_envs, self._trees.known["clock"]
        board = self.boards[:n].index_select(1, clock)[:, 0, : self._world.n_actions]
        return torch.stack([board > 0, board < 0], -1).float().view(n, *self._world.obs_shape)


def _sort_into_tiles(which: torch.Tensor, networks: int) -> tuple[torch.Tensor, torch.Tensor]:
    """Sorts games into tiles of one network. Returns each row's game and each tile's network."""
    n, device = len(which), which.device
    count = (n + min(n, networks) * (TILE - 1)) // TILE  # the most that there can be
    ranked, order = which.sort(stable=True)
    starts = torch.searchsorted(ranked, torch.arange(networks + 1, device=device))
    sizes = (starts.diff() + TILE - 1) // TILE
    ends = sizes.cumsum(0)
    rows = ((ends - sizes) * TILE - starts[:-1])[ranked] + torch.arange(n, device=device)
    envs = torch.full((count * TILE,), -1, device=device).scatter_(0, rows, order)
    owners = torch.searchsorted(ends, torch.arange(count, device=device), right=True)
    return envs, torch.where(owners < networks, owners, -1)


class FusedSearch:
    """Searches with residual networks of one shape, in half precision until that overflows."""

    def __init__(
        self, networks: Sequence[Weights], device: torch.device, half: bool = True
    ) -> None:
        self._stack = stack = Stack.from_weights(networks, device, 64)
        self._layers = (stack.intake, stack.blocks, stack.heads)
        self._weights = tuple(layer.half() for layer in self._layers) if half else self._layers

    def start(self, request: Request) -> tuple[Outcome, Forest]:
        """Queues a whole search without waiting for the device."""
        stack, cells, relu_first = self._stack, request.world.n_actions, self._stack.shape[3]
        networks, depth = stack.alphas.shape
        width, outputs = stack.intake.shape[2], stack.heads.shape[2]
        envs, owners = _sort_into_tiles(request.which, networks)
        leaves = Leaves(trees := Forest(request, envs))
        hidden, out = (stack.heads.new_empty(len(envs), size) for size in (2 * width, outputs))
        inputs = trees.known["clock"], owners, leaves.boards, hidden, out
        layers = *self._weights, *self._layers, stack.alphas
        block = 128 if width % 128 == 0 and self._weights is not self._layers else 64
        sizes = cells, trees.span, trees.stride, width, depth, outputs, relu_first, TILE, block

        def judge(at_root: bool) -> dict[str, torch.Tensor]:
            found = leaves.expand(at_root)
            # Fusing is safe here, since no branch depends on a sum across threads.
            hex_network.forward[(len(owners),)](
                *inputs, *layers, *sizes, num_stages=2, enable_fp_fusion=True
            )
            return found | {"logits": out, "values": out[:, cells]}

        return trees.grow(judge, graphs.repeat), trees

    def __call__(self, request: Request) -> Outcome:
        with torch.cuda.device_of(request.seeds):
            outcome, trees = self.start(request)
            try:
                trees.check()
                return outcome
            except NetworkError:
                if self._weights is self._layers:
                    raise
        del outcome, trees
        half, self._weights = self._weights, self._layers
        try:
            return self(request)
        except NetworkError:  # so half precision was not to blame
            self._weights = half
            raise
