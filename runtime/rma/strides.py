"""Evenly spaced elements of a buffer, as both ends of a link describe them."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

LARGEST_PIECE = 4 << 20

Strides = tuple[tuple[int, ...], tuple[int, ...]] | None  # a shape and its steps in elements; None if consecutive


def elements(buffer: Any, dtype: np.dtype[Any], start: int, count: int, strides: Strides) -> NDArray[Any]:
    """A view of some of a buffer's elements. NumPy refuses one that would reach outside."""
    size = dtype.itemsize
    if strides is None:
        return np.ndarray(count, dtype, buffer, start * size)
    return np.ndarray(strides[0], dtype, buffer, start * size, [step * size for step in strides[1]])


def as_bytes(array: NDArray[Any]) -> NDArray[np.uint8]:
    return array.reshape(-1).view(np.uint8)


def pieces(
    start: int, strides: Strides, count: int, width: int, at: int = 0
) -> Iterator[tuple[int, Strides, int, slice]]:
    """Halve a selection until its pieces are small. Each has a start, strides, a count, and its packed bytes."""
    if count * width <= LARGEST_PIECE or count == 1:
        yield start, strides, count, slice(at, at + count * width)
    elif strides is not None and strides[0][0] == 1:
        yield from pieces(start, (strides[0][1:], strides[1][1:]), count, width, at)
    else:
        (extent, *rest), steps = strides or ((count,), (1,))
        each = count // extent
        for first, length in ((0, extent // 2), (extent // 2, extent - extent // 2)):
            half = strides and ((length, *rest), steps)
            yield from pieces(start + first * steps[0], half, length * each, width, at + first * each * width)
