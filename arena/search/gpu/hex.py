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
from ...networks.stack import RESIDUAL_RELU_FIRST, Stack, Weights
from ...worlds.games.hex.gpu import find_row, place, transpose_cell
from ..calls import Outcome, Request
from . import graphs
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


@triton.jit
def _multiply(x: tl.tensor, w: tl.tensor, total: tl.tensor) -> tl.tensor:
    return tl.dot(x.to(w.dtype), w, total, input_precision="ieee")


@triton.jit
def _apply_layer(
    x: tl.tensor,  # (TILE, 1) pointers
    w: tl.tensor,
    biases: tl.tensor,
    column: tl.tensor,
    WIDTH: tl.constexpr,
    OUTPUTS: tl.constexpr,
    RELU: tl.constexpr,
    TILE: tl.constexpr,
    BLOCK: tl.constexpr,
) -> tl.tensor:
    """Returns BLOCK columns of a layer's result."""
    total = tl.zeros((TILE, BLOCK), tl.float32)
    for start in range(0, WIDTH, 64):
        k = start + tl.arange(0, 64)
        inputs = tl.load(x + k[None, :])
        if RELU:
            inputs = tl.where(inputs < 0, 0.0, inputs)
        total = _multiply(inputs, tl.load(w + k[:, None] * OUTPUTS + column), total)
    return total + tl.load(biases + WIDTH * OUTPUTS + column)


@triton.jit(do_not_specialize=["cells", "depth"])
def forward(
    clock: tl.tensor,
    owners: tl.tensor,  # (tiles,): each tile's network, or -1
    boards: tl.tensor,
    hidden: tl.tensor,  # (rows, 2, WIDTH)
    out: tl.tensor,  # (rows, OUTPUTS): the logits, and then the value
    intake: tl.tensor,
    blocks: tl.tensor,
    heads: tl.tensor,
    intake_biases: tl.tensor,  # these three are the same layers in fp32
    block_biases: tl.tensor,
    head_biases: tl.tensor,
    alphas: tl.tensor,
    cells: tl.tensor,
    SPAN: tl.constexpr,
    stride: tl.tensor,
    WIDTH: tl.constexpr,
    depth: tl.tensor,
    OUTPUTS: tl.constexpr,
    RELU_FIRST: tl.constexpr,
    TILE: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """Runs stacked residual networks. Each tile of rows belongs to one network.

    Products are taken in the weights' dtype, and summed in fp32; biases and the residual stream are
    fp32. One launch does every layer, and passes them on through `hidden`, which stays in cache.
    """
    owner = tl.load(owners + tl.program_id(0))
    if owner >= 0:
        row = (tl.program_id(0).to(tl.int64) * TILE + tl.arange(0, TILE))[:, None]
        board, h = boards + (row * stride + tl.load(clock)) * SPAN, hidden + row * 2 * WIDTH

        offset = owner * (2 * cells + 1) * WIDTH
        for first in range(0, WIDTH, BLOCK):
            column = first + tl.arange(0, BLOCK)[None, :]
            total = tl.zeros((TILE, BLOCK), tl.float32)
            for start in range(0, min(SPAN, OUTPUTS), 32):
                cell = start + tl.arange(0, 32)
                labels = tl.load(board + cell[None, :])
                w = intake + offset + 2 * cell[:, None] * WIDTH + column
                real = cell[:, None] < cells
                total = _multiply(tl.where(labels > 0, 1.0, 0.0), tl.load(w, real, 0.0), total)
                total = _multiply(
                    tl.where(labels < 0, 1.0, 0.0), tl.load(w + WIDTH, real, 0.0), total
                )
            tl.store(
                h + column, total + tl.load(intake_biases + offset + 2 * cells * WIDTH + column)
            )

        layer = 0
        while layer < depth:
            tl.debug_barrier()  # the layer before is written
            offset = (owner * depth + layer) * (WIDTH + 1) * WIDTH
            alpha = tl.load(alphas + owner * depth + layer)
            before, after = h + layer % 2 * WIDTH, h + (layer + 1) % 2 * WIDTH
            for first in range(0, WIDTH, BLOCK):
                column = first + tl.arange(0, BLOCK)[None, :]
                change = _apply_layer(
                    before, blocks + offset, block_biases + offset, column,
                    WIDTH, WIDTH, RELU_FIRST, TILE, BLOCK,
                )  # fmt: skip
                if not RELU_FIRST:
                    change = tl.where(change < 0, 0 * change, change)  # keeps an overflow visible
                tl.store(after + column, tl.load(before + column) + alpha * change)
            layer += 1

        tl.debug_barrier()
        offset = owner * (WIDTH + 1) * OUTPUTS
        for first in range(0, OUTPUTS, 64):
            place = first + tl.arange(0, 64)[None, :]
            result = _apply_layer(
                h + depth % 2 * WIDTH, heads + offset, head_biases + offset, place,
                WIDTH, OUTPUTS, False, TILE, 64,
            )  # fmt: skip
            tanh = 1 - 2 / (tl.exp(2 * tl.clamp(result, -15.0, 15.0)) + 1)
            # Adding 0·result turns an infinity, which tanh or softmax would hide, into NaN.
            tl.store(
                out + row * OUTPUTS + place, tl.where(place == cells, tanh, result) + 0 * result
            )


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
        stack, cells = self._stack, request.world.n_actions
        relu_first = stack.shape[3] == RESIDUAL_RELU_FIRST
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
            forward[(len(owners),)](*inputs, *layers, *sizes, num_stages=2, enable_fp_fusion=True)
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
