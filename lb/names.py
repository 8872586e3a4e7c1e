"""The names that `+balancer` takes. Importing this does not import NumPy."""

from typing import NamedTuple


class _Entry(NamedTuple):
    path: str
    description: str


DEFAULT = "AutoLB"

_BUILT_IN = {
    "AutoLB": _Entry("auto:auto", "the default: few moves, and only when the gain beats the cost and the noise"),
    "GreedyLB": _Entry("classic:greedy", "heaviest chare to the lightest PE, from scratch"),
    "GreedyRefineLB": _Entry("classic:greedy_refine", "the balance of GreedyLB with few moves, whatever they cost"),
    "RefineLB": _Entry("classic:refine", "unloads overloaded PEs and leaves the others' chares alone"),
    "HierarchicalLB": _Entry("hierarchical:hierarchical", "balances across hosts, then within each"),
    "MetisLB": _Entry("metis:metis", "keeps chares that talk to each other together (needs the metis extra)"),
    "RandCentLB": _Entry("classic:scatter", "each chare to a random PE"),
    "RotateLB": _Entry("classic:rotate", "each chare to the next PE"),
    "DummyLB": _Entry("classic:stay", "moves nothing"),
}

DESCRIPTIONS = {name: entry.description for name, entry in _BUILT_IN.items()}


def listing() -> str:
    """The text of `+balancer help`."""
    rows = {**DESCRIPTIONS, "MODULE:FUNCTION": "your own function from charmlike.lb.Loads to an array of PEs"}
    width = max(map(len, rows))
    return "\n".join(f"{name:{width}}  {description}" for name, description in rows.items())


def locate(name: str) -> tuple[str, str]:
    """The module and function that `name` stands for, without importing them. Raises ValueError if there are none."""
    known = {known.lower(): known for known in _BUILT_IN}
    if name.lower() in known:
        name = "charmlike.lb." + _BUILT_IN[known[name.lower()]].path
    module, separator, function = name.rpartition(":" if ":" in name else ".")
    if separator and all(part.isidentifier() for part in f"{module}.{function}".split(".")):
        return module, function

    from difflib import get_close_matches

    nearest = get_close_matches(name.lower(), known, n=1)
    hint = f" Did you mean {known[nearest[0]]}?" if nearest else ""
    raise ValueError(f"unknown balancer {name!r}.{hint} Choose from {', '.join(_BUILT_IN)}, or give module:function.")


def check(name: str) -> None:
    """Raise ValueError if `name` is unknown, or is a built-in strategy whose extra is not installed."""
    from importlib.util import find_spec

    if locate(name)[0] == "charmlike.lb.metis" and find_spec("pymetis") is None:
        raise ValueError("MetisLB needs pymetis: pip install pymetis")
