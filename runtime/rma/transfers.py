"""Operations in their general form: any data that casts safely, and any slice. All is checked before anything moves.

Each returns the bytes moved. What comes from another host is in place only after the `finish` that they append to.
"""

from collections.abc import Callable
from functools import partial
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from charmlike.runtime.errors import ArgumentError
from charmlike.runtime.rma.atomics import update_each
from charmlike.runtime.rma.region import Region
from charmlike.runtime.rma.selection import Selection, select
from charmlike.runtime.rma.strides import elements

Finish = list[Callable[[], object]]
KIND_RANKS = {"b": 0, "u": 1, "i": 1, "f": 2, "c": 3}
PYTHON_KINDS = {bool: "b", int: "i", float: "f", complex: "c"}


def view_of(region: Region, chosen: Selection) -> NDArray[Any]:
    return elements(region.array, region.dtype, chosen.start, chosen.count, chosen.strides).reshape(chosen.shape)


def apart_from(other: NDArray[Any], values: NDArray[Any]) -> NDArray[Any]:
    """Even NumPy's assignment can overwrite values before it reads them, where the strides differ."""
    return values.copy() if np.may_share_memory(values, other) else values


def cast(data: Any, dtype: np.dtype[Any]) -> NDArray[Any]:
    """NumPy's data is judged by its dtype, and Python's numbers by their kind and whether they fit."""
    if isinstance(data, np.ma.MaskedArray):
        raise ArgumentError("a window cannot hold a mask; pass the array's filled() or its data")
    try:
        values = np.asarray(data)
    except ValueError as error:
        raise ArgumentError(f"{data!r:.80} does not make an array: {error}") from None
    if np.can_cast(values.dtype, dtype, "safe"):
        return values.astype(dtype, copy=False)
    if dtype.kind in KIND_RANKS and (type(data) in PYTHON_KINDS or type(data) in (list, tuple, range)):
        kinds = {PYTHON_KINDS.get(type(item)) or np.asarray(item).dtype.kind for item in np.array(data, object).flat}
        if all(KIND_RANKS.get(kind, 4) <= KIND_RANKS[dtype.kind] for kind in kinds):
            try:
                with np.errstate(over="raise"):
                    return np.array(np.array(data, object).tolist(), dtype)
            except (OverflowError, FloatingPointError):
                raise ArgumentError(f"{data!r:.80} does not fit the window's {dtype}") from None
    raise ArgumentError(f"{values.dtype} data cannot be cast safely to the window's {dtype}; convert it yourself")


def bits_of(value: Any, dtype: np.dtype[Any]) -> int:
    values = cast(value, dtype)
    if values.size != 1:
        raise ArgumentError(f"this operation takes one value, not {values.size}; get_accumulate takes many")
    return int.from_bytes(values.tobytes(), "little")


def position(region: Region, offset: Any) -> int:
    chosen = select(region, offset, ())
    if chosen.count != 1:
        raise ArgumentError(f"this operation is on one element, and {offset!r} selects {chosen.count}")
    return chosen.start


def fitted(values: NDArray[Any], shape: tuple[int, ...]) -> NDArray[Any]:
    if values.shape == shape:
        return values
    if values.size == 1 == prod(shape):
        return values.reshape(shape)
    try:
        return np.broadcast_to(values, shape)
    except ValueError:
        raise ArgumentError(f"data of shape {values.shape} does not fit a slice of shape {shape}") from None


def select_for(out: Any, region: Region, offset: Any) -> Selection:
    if not isinstance(out, np.ndarray) or not out.flags.writeable:
        what = "a read-only one" if isinstance(out, np.ndarray) else f"a {type(out).__name__}"
        raise ArgumentError(f"the result goes into a writable NumPy array, not into {what}")
    if isinstance(out, np.ma.MaskedArray):
        raise ArgumentError("a window holds no mask; read into the array's data")
    if not np.can_cast(region.dtype, out.dtype, "safe"):
        raise ArgumentError(f"the window's {region.dtype} cannot be cast safely to {out.dtype}")
    chosen = select(region, offset, out.shape)
    if out.shape != chosen.shape and not out.size == 1 == chosen.count:
        raise ArgumentError(f"a slice of shape {chosen.shape} does not fit an array of shape {out.shape}")
    return chosen


def landing(out: NDArray[Any], region: Region, finish: Finish) -> NDArray[Any]:
    if out.dtype == region.dtype and out.flags.c_contiguous:
        return np.asarray(out)
    packed = np.empty(out.shape, region.dtype)
    finish.append(partial(np.copyto, out, packed))
    return packed


def put(region: Region, data: Any, offset: Any) -> int:
    values = cast(data, region.dtype)
    chosen = select(region, offset, values.shape)
    values = fitted(values, chosen.shape)
    if region.array is not None:
        target = view_of(region, chosen)
        target[...] = apart_from(target, values)
    elif values.size:
        region.link.put(region.place, chosen.start, chosen.strides, np.ascontiguousarray(values))
    return values.nbytes


def get(region: Region, out: Any, offset: Any, finish: Finish) -> int:
    chosen = select_for(out, region, offset)
    if region.array is not None:
        out[...] = apart_from(out, view_of(region, chosen))
    elif out.size:
        region.link.get(region.place, chosen.start, chosen.strides, landing(out, region, finish))
    return chosen.count * region.dtype.itemsize


def accumulate(region: Region, data: Any, offset: Any, op: int) -> int:
    values = cast(data, region.dtype)
    chosen = select(region, offset, values.shape)
    return update(region, chosen, values, op, None)


def get_accumulate(region: Region, data: Any, out: Any, offset: Any, op: int, finish: Finish) -> int:
    values = cast(data, region.dtype)
    chosen = select_for(out, region, offset)
    return update(region, chosen, apart_from(out, values), op, landing(out, region, finish))


def update(region: Region, chosen: Selection, values: NDArray[Any], op: int, old: NDArray[Any] | None) -> int:
    values = np.ascontiguousarray(fitted(values, chosen.shape))
    if region.array is not None:
        values = apart_from(region.array, values)
    start, strides, dtype = chosen.start, chosen.strides, region.dtype
    if dtype.kind == "c":  # as pairs of reals
        dtype, start = values.real.dtype, 2 * start
        values, old = values.reshape(-1).view(dtype), None if old is None else old.reshape(-1).view(dtype)
        strides = strides and ((*strides[0], 2), (*(2 * step for step in strides[1]), 1))
    if region.has_direct_atomics:
        update_each(elements(region.array, dtype, start, values.size, strides), values, op, old)
    elif values.size:
        region.link.update(region.place, start, strides, values, op, old)
    return values.nbytes
