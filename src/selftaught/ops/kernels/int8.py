"""Matrix products in 8-bit integers, for CPUs with an instruction for them (VNNI, AMX).

A few huge activations would use up a row's 8 bits. Rotating each block of 64 by a Hadamard matrix spreads
them out, and rotating the weights alike leaves the product unchanged, so no calibration data is needed.
"""

from typing import Any

import numpy as np
import torch

from .launch import NOTHING, kernel, parts_for, share
from .simd import filled, hadamard, lane, load, maximum, nearest, pointer, store

F32 = np.float32
BLOCK = 64


@kernel
def rotate_and_quantise(part: int, parts: int, matrix: Any, integers: Any, scales: Any) -> None:
    (rows, depth), padded = matrix.shape, integers.shape[1]
    scratch = np.empty(padded, dtype=F32)
    line = pointer(scratch)
    start, stop = share(rows, part, parts)
    for row in range(start, stop):
        values, output = pointer(matrix) + row * depth, pointer(integers) + row * padded
        if depth != padded:
            for i in range(padded):
                line[i] = values[i] if i < depth else 0
            values = line
        for i in range(0, padded, BLOCK):
            store(line + i, hadamard(load(values + i, BLOCK)))
        peaks = filled(1e-22, 16)
        for i in range(0, padded, 16):
            peaks = maximum(peaks, maximum(load(line + i, 16), filled(0, 16) - load(line + i, 16)))
        peak = F32(0)
        for i in range(16):
            peak = max(peak, lane(peaks, i))
        inverse = F32(127) / peak
        for i in range(padded):
            output[i] = nearest(line[i] * inverse)
        scales[row] = peak / F32(127 * BLOCK**0.5)
    scratch[0] = 0  # pointers do not keep an array alive; this use does


@kernel
def rescale(part: int, parts: int, sums: Any, row_scales: Any, column_scales: Any, bias: Any, output: Any) -> None:
    rows, columns = sums.shape
    scales, offsets = pointer(column_scales), pointer(bias)
    start, stop = share(rows, part, parts)
    for row in range(start, stop):
        values, target, scale = pointer(sums) + row * columns, pointer(output) + row * columns, row_scales[row]
        for i in range(columns):
            target[i] = F32(values[i]) * scale * scales[i] + offsets[i]


def quantise(matrix: np.ndarray) -> tuple[torch.Tensor, np.ndarray]:
    rows, depth = matrix.shape
    integers, scales = np.empty((rows, depth + -depth % BLOCK), dtype=np.int8), np.empty(rows, dtype=F32)
    rotate_and_quantise(parts_for(matrix.size), matrix, integers, scales)
    return torch.from_numpy(integers), scales


def sums_are_exact() -> bool:
    """Without VNNI, oneDNN adds pairs of products in 16 bits and saturates in silence."""
    extreme = torch.full((64, 256), 127, dtype=torch.int8)
    return bool((torch._int_mm(extreme, extreme.T) == 127 * 127 * 256).all())


class Int8Product:
    """rows → rows · weightᵀ + bias"""

    def __init__(self, weight: np.ndarray, bias: np.ndarray = NOTHING) -> None:
        integers, self.scales = quantise(weight)
        self.weight = integers.T
        self.bias = bias if bias.size else np.zeros((1, len(weight)), dtype=F32)

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        integers, scales = quantise(rows)
        sums = torch._int_mm(integers, self.weight).numpy()
        output = np.empty(sums.shape, dtype=F32)
        rescale(parts_for(sums.size), sums, scales, self.scales, self.bias, output)
        return output
