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
        return (host - 1) // self.fanout

    def children(self, host: int) -> range:
        return range(host * self.fanout + 1, min((host + 1) * self.fanout + 1, len(self.addresses)))

    def height(self, host: int) -> int:
        children = self.children(host)
        return 1 + self.height(children[0]) if children else 0

    def next_hop(self, target: int) -> int:
        """The neighbour on the way to another host."""
        while target > self.host:
            if self.parent(target) == self.host:
                return target
            target = self.parent(target)
        return self.parent(self.host)
