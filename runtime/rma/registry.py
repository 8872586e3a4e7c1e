"""The windows of one PE, and how the members of a new one find each other."""

import io
import os
import pickle
from collections.abc import Callable
from functools import partial
from operator import index as as_integer
from typing import Any

import numpy as np

from charmlike.runtime.chares.chare import Chare
from charmlike.runtime.chares.element import element_of
from charmlike.runtime.chares.proxy import Proxy, proxy_of
from charmlike.runtime.errors import ArgumentError, CharmlikeError, WindowError
from charmlike.runtime.job import Layout
from charmlike.runtime.reductions.reducers import Reducer
from charmlike.runtime.rma.block import Wish
from charmlike.runtime.rma.link import Carrier
from charmlike.runtime.rma.meter import Meter
from charmlike.runtime.rma.signals import Switchboard
from charmlike.runtime.rma.site import Site
from charmlike.runtime.rma.store import Store, check_exposable
from charmlike.runtime.scheduler.services import Services

BUILDING, SEATING = 1, 2


class Registry:
    def __init__(self, services: Services, layout: Layout, fd: int, carrier: Carrier | None) -> None:
        self.services = services
        self.layout = layout
        self.carrier = carrier
        self.store = Store(fd, layout.neighbours.index(layout.pe))
        self.meter = Meter(services)
        self.switchboard = Switchboard(services)
        self.sites: dict[int, Site] = {}
        self.pid = os.getpid()

    def open(self, chare: Chare, section: Proxy | None, how: str, memory: Any, dtype: Any) -> Site:
        """Collective. Only one member on each PE speaks for it, and whatever goes wrong anywhere is raised by all."""
        element = element_of(chare)
        if os.getpid() != self.pid:
            raise WindowError("a forked child of a PE cannot make windows")
        self.services.scheduler.check_may_wait()

        def agree(value: Any, reducer: Any = Reducer.sum) -> Any:
            return chare.allreduce(value, reducer, section).get()

        id = agree(self.services.scheduler.post.new_id(), Reducer.min)
        site = self.sites.get(id) or self.sites.setdefault(id, Site(self, id))
        site.users += 1
        try:
            wish = partial(self.wish, site, proxy_of(element.collection, element.slot), how, memory, dtype)
            outcomes(agree(attempt(wish, element)))
            size = agree(1)
            everyone = agree(site.once(BUILDING, partial(attempt, partial(self.build, site, size), element)) or b"")
            outcomes(agree(site.once(SEATING, partial(attempt, partial(self.seat, site, everyone), None)) or b""))
        except CharmlikeError:
            site.leave()
            raise
        return site

    def wish(self, site: Site, proxy: Proxy, how: str, memory: Any, dtype: Any) -> None:
        array = None
        if how == "create":
            check_exposable(memory)
            array, memory, dtype = memory, memory.shape, memory.dtype
        try:
            dtype = np.dtype(dtype)
            shape = tuple(map(as_integer, memory if np.iterable(memory) else [memory]))
        except TypeError as error:
            raise ArgumentError(f"a window needs a shape of integers and a dtype: {error}") from None
        if min(shape, default=0) < 0:
            raise ArgumentError(f"a window's part cannot have the shape {shape}")
        if dtype.hasobject or dtype.subdtype or not dtype.itemsize:
            raise ArgumentError(f"a window holds elements of a fixed size without references, and not {dtype}")
        site.wishes.append(Wish(proxy, how, dtype, shape, array))

    def build(self, site: Site, size: int) -> Any:
        kinds = {(wish.how, wish.dtype) for wish in site.wishes}
        check_alike(kinds)
        return self.layout.pe, kinds, *site.build(size), self.carrier and self.carrier.contact(self.store)

    def seat(self, site: Site, everyone: bytes) -> None:
        reports = outcomes(everyone)
        check_alike({kind for _, kinds, _, _, _ in reports for kind in kinds})
        site.seat({pe: block for pe, _, block, _, _ in reports}, [seat for report in reports for seat in report[3]])
        if self.carrier and site.partners:
            site.adopt(self.carrier.link(site.id, {pe: contact for pe, _, _, _, contact in reports}))
        for seat in site.own.seats:  # a post may come before its member has returned from the call
            site.part(site.ranks[seat.proxy])


def check_alike(kinds: set[tuple[str, np.dtype[Any]]]) -> None:
    if len(kinds) > 1:
        listed = " and ".join(sorted(f"Window.{how} with {dtype}" for how, dtype in kinds))
        raise WindowError(f"the members of a window must make it alike, but they called {listed}")


def attempt(work: Callable[[], Any], member: object) -> bytes:
    """The result or the error, pickled. Such bytes are joined by a sum, which spares each member a copy of a list."""
    try:
        result = work()
    except (CharmlikeError, OSError, ValueError) as error:
        kind = type(error) if isinstance(error, CharmlikeError) else WindowError
        return pickle.dumps(kind(str(error) if member is None else f"{member} cannot join the window: {error}"))
    return b"" if result is None else pickle.dumps(result)


def outcomes(joined: bytes) -> list[Any]:
    """The results of attempts. If one was an error, it is raised."""
    stream, results = io.BytesIO(joined), []
    while stream.tell() < len(joined):
        results.append(pickle.load(stream))
        if isinstance(results[-1], Exception):
            raise results[-1]
    return results
