"""The shape of the overlay, which every agent works out for itself from the list of hosts."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Tree:
    """All that a launcher hands an agent for it to join the overlay. Host 0 is the root."""

    host: int
    addresses: tuple[str, ...]  # each host's ZeroMQ address; only hosts with children listen
    public_key: bytes = field(repr=False)  # the job's CURVE pair, in Z85
    secret_key: bytes = field(repr=False)
    origin_ns: int  # when the job began, on the root's CLOCK_MONOTONIC
    clock_offset_ns: int = 0  # this host's CLOCK_MONOTONIC minus the root's
    fanout: int = 4

    @property
    def origin_bin(self) -> int:
        return round((self.origin_ns + self.clock_offset_ns) / 1e6)

    def parent(self, host: int) -> int:
        return self._descent(host)[-2].start

    def children(self, host: int) -> list[int]:
        return [subtree.start for subtree in self._split(self._descent(host)[-1])]

    def height(self, host: int) -> int:
        children = self.children(host)
        return 1 + self.height(children[0]) if children else 0

    def next_hop(self, target: int) -> int:
        """The neighbour on the way to another host."""
        way = [subtree.start for subtree in self._descent(target)]
        return way[way.index(self.host) + 1] if self.host in way else self.parent(self.host)

    def _split(self, subtree: range) -> list[range]:
        """A subtree is a run of hosts led by its first, so that siblings report on different rows of PEs."""
        below = subtree[1:]
        size = max(-(-len(below) // self.fanout), 1)
        return [below[first : first + size] for first in range(0, len(below), size)]

    def _descent(self, host: int) -> list[range]:
        """The subtrees that hold a host, from the root's down to its own."""
        subtrees = [range(len(self.addresses))]
        while subtrees[-1].start != host:
            subtrees.append(next(subtree for subtree in self._split(subtrees[-1]) if host in subtree))
        return subtrees
