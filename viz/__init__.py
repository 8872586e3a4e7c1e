"""Monitoring: the reduction of profiles, recordings, and the viewers. docs/monitoring.md is the guide."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from charmlike.viz.profile import Profile, load, recent
    from charmlike.viz.wire import ProfileError

__all__ = ["Profile", "ProfileError", "load", "recent"]


def __getattr__(name: str) -> Any:
    """Imports NumPy only when it is needed."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from charmlike.viz import profile, wire

    return getattr(wire if name == "ProfileError" else profile, name)
