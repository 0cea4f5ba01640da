"""Matrix products in 16-bit integers, which every x86 CPU multiplies twice as fast as float32.

Each vector that enters a dot product is scaled to a length of 32767. No element can then overflow an
int16, and by Cauchy-Schwarz no sum can overflow an int32. The error is a fifth of bfloat16's or less, and
a row's result does not depend on the other rows. Weights may also be kept in 8 bits, to halve what is read.

Operands are stored as panels: (vectors / panel, depth / 2, panel), two neighbours in depth to an element.
"""

from typing import Any, NamedTuple

import numpy as np
from llvmlite import binding
from numba import config

from .launch import NOTHING, helper, kernel, parts_for, share
from .simd import as_float, filled, lane, load, nearest, pointer, store, tile

F32 = np.float32
# A tile's sums fill half of the vector registers.
WIDE = "+avx512bw" in (config.CPU_FEATURES or binding.get_host_cpu_features().flatten())  # type: ignore[attr-defined]
ROWS, LANES = (8, 32) if WIDE else (4, 16)
BLOCK_BYTES = 1 << 17  # of the left operand, to stay in the second-level cache while the right one passes


class Panels(NamedTuple):
    pairs: np.ndarray
    scales: np.ndarray  # (1, vectors rounded up to whole panels)
    vectors: int


def aligned(shape: tuple[int, int, int], dtype: Any) -> np.ndarray:
    """An empty array that starts on a cache line: a load across two lines costs twice."""
    size = shape[0] * shape[1] * shape[2] * np.dtype(dtype).itemsize
    raw = np.empty(size + 64, dtype=np.uint8)
    return np.ndarray(shape, dtype, raw.data, -raw.ctypes.data % 64)


@helper
def step_for(squares: Any) -> Any:
    return np.sqrt(squares) / F32(32767) + F32(1e-22)


@helper
def quantise(values: Any, depth: int, output: Any, narrow: bool) -> Any:
    """Writes one vector as integers and returns the size of their step."""
    squares = F32(0)
    if narrow:
        for i in range(depth):
            squares = max(squares, abs(values[i]))
        step = squares / F32(127) + F32(1e-22)
    else:
        for i in range(depth):
            squares += values[i] * values[i]
        step = step_for(squares)
    inverse = F32(1) / step
    for i in range(depth):
        output[i] = nearest(values[i] * inverse)
    if depth % 2:
        output[depth] = 0
    return step


@kernel
def pack_rows(part: int, parts: int, matrix: Any, lines: Any, line_pairs: Any, pairs: Any, scales: Any) -> None:
    (rows, depth), (panels, half, panel) = matrix.shape, pairs.shape
    line = pointer(line_pairs) + part * line_pairs.shape[1]
    start, stop = share(panels, part, parts)
    for row in range(start * panel, stop * panel):
        values = pointer(matrix) + min(row, rows - 1) * depth
        scales[0, row] = quantise(values, depth, pointer(lines) + part * lines.shape[1], lines.itemsize == 1)
        target = pointer(pairs) + (row // panel * half * panel + row % panel)
        if panel == 1:
            for i in range(half):
                target[i] = line[i]
        else:
            for i in range(half):
                target[i * panel] = line[i]


@kernel
def pack_columns(part: int, parts: int, matrix: Any, pairs: Any, scales: Any) -> None:
    (depth, columns), (panels, half, panel) = matrix.shape, pairs.shape
    start, stop = share(panels, part, parts)
    first, count = start * panel, min(stop * panel, columns) - start * panel
    span = (stop - start) * panel
    factors, lines = np.zeros(span, dtype=F32), np.zeros((8, span), dtype=np.int32)
    inverse = pointer(factors)
    for row in range(depth):
        values = pointer(matrix) + (row * columns + first)
        for i in range(count):
            inverse[i] += values[i] * values[i]
    for i in range(span):
        scales[0, first + i] = step_for(inverse[i])
        inverse[i] = F32(1) / scales[0, first + i]
    for block in range(0, half, 8):  # eight pairs of rows at a time, so that writes fill whole cache lines
        height = min(8, half - block)
        for pair in range(height):
            low, line = pointer(matrix) + (2 * (block + pair) * columns + first), pointer(lines) + pair * span
            high, present = (low + columns, F32(1)) if 2 * (block + pair) + 1 < depth else (low, F32(0))
            for i in range(count):
                line[i] = nearest(low[i] * inverse[i]) & 0xFFFF | nearest(high[i] * inverse[i] * present) << 16
        for index in range(stop - start):
            target = pointer(pairs) + ((start + index) * half + block) * panel
            for pair in range(height):
                line = pointer(lines) + (pair * span + index * panel)
                if panel == LANES:
                    store(target + pair * LANES, load(line, LANES))
                else:
                    store(target + pair * ROWS, load(line, ROWS))
    factors[:0] = 0  # pointers do not keep an array alive; this use does


@helper
def finish(target: Any, sums: Any, scale: Any, scales: Any, bias: Any, room: int) -> None:
    result = as_float(sums) * filled(scale, LANES) * scales + bias
    if room >= LANES:
        store(target, result)
    else:
        for i in range(room):
            target[i] = lane(result, i)


@kernel
def multiply_panels(
    part: int, parts: int, left: Any, left_scales: Any, right: Any, right_scales: Any, bias: Any, output: Any
) -> None:
    (rows, columns), (panels, half, _) = output.shape, right.shape
    row_step, depth_step = (half, 1) if left.shape[2] == 1 else (1, ROWS)
    top, bottom, start, stop = 0, rows, 0, panels
    if rows > columns:  # cut the larger operand, so that each core reads only its share of it
        top, bottom = share((rows + ROWS - 1) // ROWS, part, parts)
        top, bottom = top * ROWS, min(rows, bottom * ROWS)
    else:
        start, stop = share(panels, part, parts)
    block = max(8, BLOCK_BYTES // (4 * half * ROWS)) * ROWS
    for first in range(top, bottom, block):
        last = min(bottom, first + block)
        for column in range(start * LANES, stop * LANES, LANES):
            weights, scales = pointer(right) + column * half, load(pointer(right_scales) + column, LANES)
            offsets = load(pointer(bias) + column, LANES) if bias.size else filled(0, LANES)
            row = first
            while row < last:
                values = pointer(left) + (row // ROWS * ROWS * half + row % ROWS * row_step)
                target, row_scales = pointer(output) + (row * columns + column), pointer(left_scales) + row
                if row + ROWS <= last:
                    sums = tile(ROWS, LANES, values, row_step, depth_step, weights, LANES, half)
                    for i in range(ROWS):
                        finish(target + i * columns, sums[i], row_scales[i], scales, offsets, columns - column)
                    row += ROWS
                else:
                    single = tile(1, LANES, values, row_step, depth_step, weights, LANES, half)
                    finish(target, single[0], row_scales[0], scales, offsets, columns - column)
                    row += 1


def pack(vectors: np.ndarray, *, left: bool, narrow: bool = False) -> Panels:
    """Quantises each row of `vectors`, which may be a transposed view, as one operand of a product."""
    count, depth = vectors.shape
    by_rows, half, parts = vectors.flags.c_contiguous, (depth + 1) // 2, parts_for(vectors.size)
    panel = LANES if not left else 1 if by_rows else ROWS
    panels = -(-count // panel)
    pairs = (np.empty if left else aligned)((panels, half, panel), np.int16 if narrow else np.int32)
    scales = np.empty((1, panels * panel), dtype=F32)
    if by_rows:
        lines = np.empty((parts, half + 32), dtype=pairs.dtype)  # a cache line apart
        pack_rows(parts, vectors, lines.view(np.int8 if narrow else np.int16), lines, pairs, scales)
    else:
        pack_columns(parts, np.ascontiguousarray(vectors.T), pairs, scales)
    return Panels(pairs, scales, count)


class Int16Product:
    """rows → rows · weightᵀ + bias"""

    def __init__(self, weight: np.ndarray, bias: np.ndarray = NOTHING, narrow: bool = False) -> None:
        self.weight, self.bias = pack(weight, left=False, narrow=narrow), bias
        if bias.size:
            self.bias = np.zeros_like(self.weight.scales)
            self.bias[:, : bias.size] = bias

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        left, right = pack(rows, left=True), self.weight
        output = np.empty((left.vectors, right.vectors), dtype=F32)
        parts = parts_for(right.pairs.size * left.vectors // 2)
        multiply_panels(parts, left.pairs, left.scales, right.pairs, right.scales, self.bias, output)
        return output
