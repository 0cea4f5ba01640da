"""The integer matrix product, over operands that `int16` or `int8` has quantised and laid out.

An operand is stored as panels: (vectors / panel, depth, panel), with two or four neighbours to an element.
Rescaling and the bias are applied while the sums are still in registers.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from llvmlite import binding
from numba import config

from .launch import helper, parts_for, share
from .simd import as_float, filled, lane, load, pointer, store
from .tile import tile

F32 = np.float32
# A tile's sums fill depth of the vector registers.
WIDE = "+avx512bw" in (config.CPU_FEATURES or binding.get_host_cpu_features().flatten())  # type: ignore[attr-defined]
ROWS, LANES = (8, 32) if WIDE else (4, 16)
BLOCK_BYTES = 1 << 17  # of the left operand, to stay in the second-level cache while the right one passes


class Panels(NamedTuple):
    integers: np.ndarray
    scales: np.ndarray  # a column for each vector, in whole panels; on the right also the bias and the zero
    vectors: int


def aligned(shape: tuple[int, int, int], dtype: Any) -> np.ndarray:
    """An empty array that starts on a cache line: a load across two lines costs twice."""
    size = shape[0] * shape[1] * shape[2] * np.dtype(dtype).itemsize
    raw = np.empty(size + 64, dtype=np.uint8)
    return np.ndarray(shape, dtype, raw.data, -raw.ctypes.data % 64)


@helper
def finish(target: Any, sums: Any, scale: Any, terms: Any, room: int) -> None:
    scales, bias, zeros = terms
    result = (as_float(sums) - zeros) * filled(scale, LANES) * scales + bias
    if room >= LANES:
        store(target, result)
    else:
        for i in range(room):
            target[i] = lane(result, i)


@helper
def region(rows: int, right: Any, part: int, parts: int) -> tuple[int, int, int, int, int]:
    """One part's rows and panels, and how many rows to take at a time.

    Few rows are shared by cutting the weights, so that each core reads only its own half of them.
    """
    (panels, depth, _), top, bottom, start, stop = right.shape, 0, rows, 0, len(right)
    if rows >= 64 * parts:
        top, bottom = share((rows + ROWS - 1) // ROWS, part, parts)
        top, bottom = top * ROWS, min(rows, bottom * ROWS)
    else:
        start, stop = share(panels, part, parts)
    return top, bottom, start, stop, max(8, BLOCK_BYTES // (4 * depth * ROWS)) * ROWS


@helper
def multiply_block(
    left: Any,
    in_panels: bool,
    scales: Any,
    first: int,
    last: int,
    right: Any,
    terms: Any,
    start: int,
    stop: int,
    output: Any,
) -> None:
    """Rows `first` to `last` of the output. `left` and `scales` point at the first of those rows."""
    columns, (panels, depth, _) = output.shape[1], right.shape
    row_step, depth_step = (1, ROWS) if in_panels else (depth, 1)
    for column in range(start * LANES, stop * LANES, LANES):
        weights, at, step = pointer(right) + column * depth, pointer(terms) + column, panels * LANES
        own, row, room = (load(at, LANES), load(at + step, LANES), load(at + 2 * step, LANES)), 0, columns - column
        while first + row < last:
            values = left + (row // ROWS * ROWS * depth + row % ROWS * row_step)
            target = pointer(output) + ((first + row) * columns + column)
            if first + row + ROWS <= last:
                sums = tile(ROWS, LANES, values, row_step, depth_step, weights, LANES, depth)
                for i in range(ROWS):
                    finish(target + i * columns, sums[i], scales[row + i], own, room)
                row += ROWS
            else:
                finish(
                    target,
                    tile(1, LANES, values, row_step, depth_step, weights, LANES, depth)[0],
                    scales[row],
                    own,
                    room,
                )
                row += 1


def product(launch: Callable[..., None], right: Panels, rows: int, *left: np.ndarray) -> np.ndarray:
    output = np.empty((rows, right.vectors), dtype=F32)
    launch(parts_for(right.integers.size * rows // 2), *left, right.integers, right.scales, output)
    return output
