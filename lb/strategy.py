"""Finding a strategy by name, and running it with its answer checked."""

from collections.abc import Callable
from importlib import import_module
from operator import attrgetter
from typing import cast

import numpy as np
from numpy.typing import ArrayLike

from charmlike.lb import names
from charmlike.lb.loads import Integers, Loads

Strategy = Callable[[Loads], ArrayLike]


class BadPlacement(ValueError):
    """A strategy's answer cannot be carried out."""


def strategy_named(name: str = names.DEFAULT) -> Strategy:
    """A built-in strategy, or the function at `package.module:function` or `package.module.function`."""
    names.check(name)
    module, function = names.locate(name)
    try:
        strategy = attrgetter(function)(import_module(module))
    except (ImportError, AttributeError) as error:
        raise ValueError(f"cannot load the balancer {name!r}: {error}") from error
    if not callable(strategy):
        raise ValueError(f"the balancer {name!r} must be a function, not {type(strategy).__name__}")
    return cast(Strategy, strategy)


def needs_traffic(strategy: Strategy) -> bool:
    """Whether the strategy reads `Loads.traffic`, which it says by a true attribute `needs_traffic`."""
    return bool(getattr(strategy, "needs_traffic", False))


def place(strategy: Strategy, loads: Loads) -> Integers:
    """Each chare's new PE, in a new array. Raises ValueError if the strategy's answer cannot be carried out."""
    answer = strategy(loads)
    try:
        return _checked(answer, loads)
    except ValueError as error:
        raise BadPlacement(f"the balancer {_name_of(strategy)} gave a bad placement: {error}") from None


def _checked(answer: ArrayLike, loads: Loads) -> Integers:
    if answer is loads.placement:
        return loads.placement.copy()
    pes = np.asarray(answer)
    if pes.shape != loads.placement.shape:
        given = f"shape {pes.shape}" if pes.ndim else type(answer).__name__
        raise ValueError(f"expected one PE for each of {len(loads.placement)} chares, got {given}")
    if pes.size and pes.dtype.kind not in "iu":
        raise ValueError(f"PEs must be integers, not {pes.dtype}")
    outside = (pes < 0) | (pes >= loads.pes)
    if outside.any():
        chare = outside.argmax()
        raise ValueError(f"chare {chare} is sent to PE {pes[chare]}, but the PEs are 0 to {loads.pes - 1}")
    uprooted = (pes != loads.placement) & ~loads.movable
    if uprooted.any():
        chare = uprooted.argmax()
        raise ValueError(f"chare {chare} is pinned to PE {loads.placement[chare]}, but is sent to PE {pes[chare]}")
    return pes.astype(np.int64)


def _name_of(strategy: Strategy) -> str:
    if not hasattr(strategy, "__qualname__"):
        return repr(strategy)
    path = (strategy.__module__, strategy.__qualname__)
    return next((name for name in names.DESCRIPTIONS if names.locate(name) == path), ":".join(map(str, path)))
