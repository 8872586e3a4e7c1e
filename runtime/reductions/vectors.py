"""Lists of numbers as arrays, without losing what Python's integers can hold."""

from numbers import Number
from typing import Any

import numpy as np

SAFE_TO_ADD = 2**32  # two billion numbers below this cannot overflow 64 bits


class WholeNumbers(np.ndarray[Any, np.dtype[np.object_]]):
    """Python integers, on their way through a reduction that might overflow machine ones."""


def as_vector(sequence: Any, multiplied: bool) -> Any:
    """An array, or None if the sequence is not made of numbers."""
    try:
        vector = np.array(sequence)
    except ValueError:
        return None
    if not isinstance(sequence, list | tuple):
        return vector if vector.dtype.kind in "biufc" else None
    if vector.dtype.kind == "b" or vector.size == 0:
        return vector
    if vector.dtype.kind == "i" and not multiplied and -SAFE_TO_ADD < vector.min() <= vector.max() < SAFE_TO_ADD:
        return vector.astype(np.int64, copy=False)
    if vector.dtype.kind in "iuO" or (vector.dtype.kind == "f" and np.abs(vector).max() >= 2**63):
        objects = np.array(sequence, dtype=object)
        if all(isinstance(item, int | np.integer) for item in objects.flat):
            return np.frompyfunc(int, 1, 1)(objects).view(WholeNumbers)
        if vector.dtype.kind == "O" and all(isinstance(item, Number) for item in objects.flat):
            return objects
    return vector if vector.dtype.kind in "fc" else None


def finished(total: Any) -> Any:
    if not isinstance(total, WholeNumbers):
        return total
    if not all(isinstance(item, int) for item in total.flat):
        return np.array(total.tolist())
    try:
        return np.array(total, dtype=np.int64)
    except OverflowError:
        return np.array(total, dtype=object)
