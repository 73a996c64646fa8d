"""The forward pass of stacked residual networks. Each tile of rows belongs to one network.

Products are taken in the dtype of `weights`, and summed in fp32; biases and the residual stream
are fp32. One launch does every layer, and passes them on through `hidden`, which stays in cache.
"""

from __future__ import annotations

import triton
import triton.language as tl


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
