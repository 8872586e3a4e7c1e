"""Spanning trees of PEs, for programs that build their own collectives."""

from collections.abc import Sequence

from charmlike.runtime.errors import CharmlikeError


def subtrees(root: int, pes: Sequence[int], branches: int) -> list[list[int]]:
    """The PEs other than the root, as runs of nearly equal length, so that neighbours stay together."""
    if branches < 1 or root not in pes:
        raise CharmlikeError(f"a tree needs its root, PE {root}, among its PEs, and a bfactor of at least 1")
    rest = [pe for pe in dict.fromkeys(pes) if pe != root]
    count = min(branches, len(rest))
    return [rest[len(rest) * part // count : len(rest) * (part + 1) // count] for part in range(count)]


def edges(pe: int, root: int, pes: Sequence[int], branches: int) -> tuple[int | None, list[int]]:
    if pe not in pes:
        raise CharmlikeError(f"PE {pe} is not in the tree")
    parent = None
    below = subtrees(root, pes, branches)
    while root != pe:
        pes = next(subtree for subtree in below if pe in subtree)
        parent, root = root, pes[0]
        below = subtrees(root, pes, branches)
    return parent, [subtree[0] for subtree in below]
