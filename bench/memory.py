"""Measure what an array element costs beyond the user's object, and that long runs leave memory flat."""

import gc
import sys
from collections.abc import Callable

import psutil

import charmlike
from charmlike import Array, Chare, Future, Group, Proxy, Reducer, charm

ELEMENTS = 1_000_000
MOST_BYTES_EACH = 300
OPERATIONS = 10_000_000
BATCH = 10_000
MOST_GROWTH = 4 << 20


class Plain:
    def __init__(self) -> None:
        self.value = 0


class Element(Chare):
    def __init__(self) -> None:
        self.value = 0

    def vote(self, done: Future[int]) -> None:
        self.reduce(done, 1, Reducer.sum)

    def echo(self, value: object) -> object:
        return value

    def resident(self) -> int:
        gc.collect()
        return int(psutil.Process().memory_full_info().pss)


def resident(probes: Proxy) -> int:
    charm.waitQD()
    return int(sum(probes.resident(ret=True).get()))


def bytes_for_an_element() -> float:
    probes = Group(Element)
    before = resident(probes)
    plain = [Plain() for _ in range(ELEMENTS)]
    with_plain = resident(probes)
    Array(Element, ELEMENTS).vote(done := Future[int]())
    assert done.get() == len(plain)
    own = with_plain - before - sys.getsizeof(plain)
    return (resident(probes) - with_plain - own) / ELEMENTS


def messages(probes: Proxy) -> None:
    for number in range(BATCH):
        probes[1].echo(number)


def futures(probes: Proxy) -> None:
    for reply in [probes[1].echo(Future(), ret=True) for _ in range(BATCH // 2)]:
        reply.get()


def chares(probes: Proxy) -> None:
    for _ in range(BATCH):
        Chare(Element).ckDestroy()


def growth(batch: Callable[[Proxy], None]) -> int:
    """From the end of the first tenth of the run to the end of the last."""
    probes = Group(Element)
    sizes = []
    for number in range(1, OPERATIONS // BATCH + 1):
        batch(probes)
        charm.waitQD()
        if number * BATCH in (OPERATIONS // 10, OPERATIONS):
            sizes.append(resident(probes))
    return sizes[1] - sizes[0]


def main() -> int:
    each = charmlike.run(bytes_for_an_element, pes=2)
    print(f"{ELEMENTS:,} elements: {each:.0f} bytes each beyond the user's object (target {MOST_BYTES_EACH})")
    missed = each > MOST_BYTES_EACH
    for batch in (messages, futures, chares):
        grown = charmlike.run(growth, batch, pes=2)
        print(f"{OPERATIONS:,} {batch.__name__}: memory grew by {grown / 1024:,.0f} KiB")
        missed |= grown > MOST_GROWTH
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
