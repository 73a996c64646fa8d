"""Multiplies rows by a matrix that is laid out in panels, each read from start to end."""

from __future__ import annotations

from typing import Any

import numpy as np

from ...._kernels.compiling import at, inlined
from ....networks.stack import round_up
from ..network import ROWS, VECTORS, make_tile
from ..simd import LANES

PANEL = LANES * min(VECTORS, 2)  # columns. A tile's sums then take 12 registers

_six, _four, _two = (make_tile(rows, PANEL // LANES) for rows in (ROWS, 4, 2))


def lay_out(matrices: np.ndarray, bias: Any = 0) -> np.ndarray:
    """Turns (..., inputs, outputs) into (..., panels, inputs + 1, PANEL). The bias is last."""
    *batch, inputs, outputs = matrices.shape
    whole = np.zeros((*batch, inputs + 1, round_up(outputs, PANEL)), np.float32)
    whole[..., :inputs, :outputs], whole[..., inputs, :outputs] = matrices, bias
    return whole.reshape(*batch, inputs + 1, -1, PANEL).swapaxes(-2, -3)


@inlined
def pad_channels(channels: int) -> int:
    return (channels + PANEL - 1) // PANEL * PANEL


@inlined
def multiply(x: Any, w: Any, out: Any, rows: int, inputs: int, outputs: int) -> None:
    """Applies a matrix from `lay_out` to rows of padded channels. An odd count does one more."""
    wide, columns = pad_channels(inputs), pad_channels(outputs)
    strides = wide, PANEL, columns
    for j in range(0, columns, PANEL):
        panel, i = at(w, j * (inputs + 1)), 0
        while i < rows:
            given, result, left = at(x, i * wide), at(out, i * columns + j), rows - i
            if left > 8 or 4 < left <= 6:  # two tiles of four are quicker than six and two
                _six(given, panel, result, inputs, strides)
                i += 6
            elif left > 2:
                _four(given, panel, result, inputs, strides)
                i += 4
            else:
                _two(given, panel, result, inputs, strides)
                i += 2
