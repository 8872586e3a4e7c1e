"""Load balancing strategies: pure functions from measured loads to a placement."""

from importlib import import_module
from typing import TYPE_CHECKING

from charmlike.lb import names

if TYPE_CHECKING:
    from charmlike.lb.loads import Loads, pause_seconds, predicted_times
    from charmlike.lb.strategy import BadPlacement, Strategy, needs_traffic, place, strategy_named

__all__ = [
    "BadPlacement",
    "Loads",
    "Strategy",
    "names",
    "needs_traffic",
    "pause_seconds",
    "place",
    "predicted_times",
    "strategy_named",
]


def __getattr__(name: str) -> object:
    # Lazy, because the launcher reads `names` and must not wait for NumPy.
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    module = "loads" if name in ("Loads", "pause_seconds", "predicted_times") else "strategy"
    value = globals()[name] = getattr(import_module(f"{__name__}.{module}"), name)
    return value
