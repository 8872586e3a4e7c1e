"""The windows of one PE, and how the members of a new one find each other."""

import os
from copy import copy
from functools import partial
from operator import index as as_integer
from typing import Any, NamedTuple

import numpy as np

from charmlike.runtime.chares.chare import Chare
from charmlike.runtime.chares.element import element_of
from charmlike.runtime.chares.proxy import Proxy, proxy_of
from charmlike.runtime.errors import ArgumentError, CharmlikeError, WindowError
from charmlike.runtime.job import Layout
from charmlike.runtime.reductions.reducers import Reducer
from charmlike.runtime.rma.agreement import Agreements
from charmlike.runtime.rma.block import Block, Seat, Wish
from charmlike.runtime.rma.link import Carrier
from charmlike.runtime.rma.meter import Meter
from charmlike.runtime.rma.signals import Switchboard
from charmlike.runtime.rma.site import Site
from charmlike.runtime.rma.store import Store, check_exposable
from charmlike.runtime.scheduler.services import Services
from charmlike.runtime.sync.futures import Future

Kind = tuple[str, np.dtype[Any]]


class Report(NamedTuple):
    """What one PE has built."""

    pe: int
    kind: Kind
    block: Block
    seats: list[Seat]
    contact: object


class Gathering:
    """This PE's members of a window that is being made. The last to come makes it for them all."""

    def __init__(self) -> None:
        self.calls: list[tuple[Proxy, str, Any, Any]] = []
        self.waiting: list[Future[None]] = []
        self.error: CharmlikeError | None = None


class Registry:
    def __init__(self, services: Services, layout: Layout, fd: int, carrier: Carrier | None) -> None:
        self.services = services
        self.layout = layout
        self.carrier = carrier
        self.store = Store(fd, layout.neighbours.index(layout.pe))
        self.meter = Meter(services)
        self.switchboard = Switchboard(services)
        self.agreements = Agreements(services)
        self.gatherings: dict[int, Gathering] = {}
        self.sites: dict[int, Site] = {}  # others may use a part after its owner has dropped its Window
        self.pid = os.getpid()

    def open(self, chare: Chare, section: Proxy | None, how: str, memory: Any, dtype: Any) -> Site:
        """Collective. Whatever goes wrong anywhere is raised by all."""
        element = element_of(chare)
        if os.getpid() != self.pid:
            raise WindowError("a forked child of a PE cannot make windows")
        self.services.scheduler.check_may_wait()
        here = np.zeros(self.layout.pes, np.int32)
        here[self.layout.pe] = 1
        least_id = chare.allreduce(self.services.scheduler.post.new_id(), Reducer.min, section)
        members_by_pe = chare.allreduce(here, Reducer.sum, section).get()
        id = least_id.get()

        gathering = self.gatherings.setdefault(id, Gathering())
        gathering.calls.append((proxy_of(element.collection, element.slot), how, memory, dtype))
        if len(gathering.calls) < members_by_pe[self.layout.pe]:
            gathering.waiting.append(Future())
            gathering.waiting[-1].get()
        else:
            self.make(id, self.gatherings.pop(id), np.flatnonzero(members_by_pe).tolist(), int(members_by_pe.sum()))
        if gathering.error is not None:
            raise copy(gathering.error)
        return self.sites[id]

    def make(self, id: int, gathering: Gathering, pes: list[int], members: int) -> None:
        site = self.sites[id] = Site(self, id, len(gathering.calls))
        try:
            reports = self.agreements.share(id, pes, partial(self.build, site, gathering, members))
            self.agreements.share(id, pes, partial(self.seat, site, reports))
            # MPI's collective would wait for ever for a PE that had failed before it.
            self.agreements.share(id, pes, partial(self.connect, site, reports))
        except CharmlikeError as error:
            gathering.error = error
            site.close()
        for future in gathering.waiting:
            future.send()

    def build(self, site: Site, gathering: Gathering, members: int) -> Report:
        wishes = [wish_of(*call) for call in gathering.calls]
        kind = only_kind({(wish.how, wish.dtype) for wish in wishes})
        own = site.build(wishes, members)
        return Report(self.layout.pe, kind, own.block, own.seats, self.carrier and self.carrier.contact(self.store))

    def seat(self, site: Site, reports: list[Report]) -> None:
        only_kind({report.kind for report in reports})
        site.seat({report.pe: report.block for report in reports}, [seat for each in reports for seat in each.seats])

    def connect(self, site: Site, reports: list[Report]) -> None:
        if self.carrier and site.partners:
            site.adopt(self.carrier.link(site.id, {report.pe: report.contact for report in reports}))
        for seat in site.own.seats:  # a post may come before its member has returned from the call
            site.part(site.ranks[seat.proxy])


def wish_of(proxy: Proxy, how: str, memory: Any, dtype: Any) -> Wish:
    try:
        if how == "create":
            check_exposable(memory)
            return Wish(proxy, how, checked_dtype(memory.dtype), memory.shape, memory)
        return Wish(proxy, how, checked_dtype(dtype), checked_shape(memory), None)
    except (TypeError, ValueError) as error:
        raise ArgumentError(f"{proxy!r} cannot join the window: {error}") from None


def checked_dtype(given: Any) -> np.dtype[Any]:
    dtype: np.dtype[Any] = np.dtype(given)
    if dtype.hasobject or dtype.subdtype or not dtype.itemsize:
        raise ArgumentError(f"a window holds elements of a fixed size without references, and not {dtype}")
    return dtype


def checked_shape(given: Any) -> tuple[int, ...]:
    extents = list(given) if np.iterable(given) else [given]
    if not all(hasattr(extent, "__index__") and extent >= 0 for extent in extents):
        raise ArgumentError(f"a window's part cannot have the shape {given!r:.80}")
    return tuple(map(as_integer, extents))


def only_kind(kinds: set[Kind]) -> Kind:
    if len(kinds) > 1:
        listed = " and ".join(sorted(f"Window.{how} with {dtype}" for how, dtype in kinds))
        raise WindowError(f"the members of a window must make it alike, but they called {listed}")
    return kinds.pop()
