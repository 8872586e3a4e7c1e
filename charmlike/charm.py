"""The `charm` object: starting and ending the job, and everything else that is not a chare's own business."""

import os
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from functools import partial
from typing import TYPE_CHECKING, Any, NoReturn, TypeVar

from charmlike import startup, topology
from charmlike.launch.pe import ticket
from charmlike.options import Options
from charmlike.pool import Pool
from charmlike.remote import CharmMember
from charmlike.runtime.chares.chare import Chare
from charmlike.runtime.chares.classes import validate
from charmlike.runtime.chares.proxy import Proxy, target_of
from charmlike.runtime.errors import CharmlikeError
from charmlike.runtime.pe import Pe
from charmlike.runtime.reductions.reducers import Reducer
from charmlike.runtime.sync.channels import Channel
from charmlike.runtime.sync.futures import Future
from charmlike.runtime.sync.select import as_ready

if TYPE_CHECKING:
    from charmlike.viz import Profile

ChareClass = TypeVar("ChareClass", bound=type[Chare])
Source = TypeVar("Source", bound="Future[Any] | Channel")

NO_JOB = "this needs a running job: do it in the entry that is given to charm.start"
Charm4PyError = CharmlikeError  # so that replacing the package's name is enough to port a program


class Readonlies:
    """Attributes that the entry sets before it first suspends are on every PE before any method runs there."""

    def __reduce__(self) -> str:
        return "readonlies"

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...
        def __setattr__(self, name: str, value: object) -> None: ...


def register(cls: ChareClass) -> ChareClass:
    """Check a chare class now. Classes need no registering."""
    validate(cls, Chare)
    return cls


class Charm:
    Future = createFuture = Future

    def __init__(self) -> None:
        self.options = Options()
        self._started = False
        self._pe: Pe | None = None
        self._pool: Pool | None = None
        self._job_id = ""

    def __reduce__(self) -> str:
        return "charm"  # a function that travels by value must find the receiver's, not a copy of the sender's

    @property
    def _running(self) -> Pe:
        if self._pe is None:
            raise CharmlikeError(NO_JOB)
        return self._pe

    @property
    def pool(self) -> Pool:
        """The job's task pool."""
        if self._pool is None:
            raise CharmlikeError("the pool needs a running job: use it in the entry that is given to charm.start")
        return self._pool

    def start(
        self,
        entry: Callable[[list[str]], Any] | None = None,
        classes: Iterable[type[Chare]] = (),
        modules: Iterable[str] = (),
        interactive: bool = False,
    ) -> None:
        """Join the job and work until it ends; then raise SystemExit. `entry` runs on PE 0, as a coroutine."""
        if self._started:
            raise CharmlikeError("charm.start was called a second time; charmlike.run starts a job of its own")
        if sys._getframe(1).f_globals.get("__name__") == "__mp_main__":
            return  # multiprocessing is importing the script in a worker
        if interactive:
            from charmlike.interactive.console import Console

            entry = Console
        ticket.obtain()  # first, so that under MPI too a mistake below is reported once
        entry = startup.checked_entry(entry)
        startup.check_classes(classes, modules)
        self._started = True
        startup.run_job(partial(self._adopt, interactive), entry, self.options, readonlies)

    def _adopt(self, interactive: bool, pe: Pe, job_id: str) -> None:
        self._pe, self._job_id = pe, job_id
        CharmMember.charm = self
        self._proxy = pe.creator.builtin_group(CharmMember, 1)
        self._pool = Pool(pe)
        if interactive:
            from charmlike.interactive.console import prepare

            prepare(pe)

    @property
    def thisProxy(self) -> Proxy:
        """The group through which `charm` is called on other PEs."""
        if self._pe is None:
            raise CharmlikeError(NO_JOB)
        return self._proxy

    def exit(self, exit_code: object = 0) -> NoReturn:
        """End the job on every PE, with this status."""
        if self._pe is None:
            raise SystemExit(exit_code)
        self._pe.ending.exit(exit_code)

    def abort(self, message: object) -> NoReturn:
        """End the job in failure, with this message."""
        self._running.ending.fail(f"PE {self.myPe()} aborted the job: {message}", None)
        raise SystemExit(1)

    # Where things are

    def myPe(self) -> int:
        return -1 if self._pe is None else self._pe.layout.pe

    def numPes(self) -> int:
        return -1 if self._pe is None else self._pe.services.pes

    def myHost(self) -> int:
        return self.getPeHost(self.myPe())

    def numHosts(self) -> int:
        return len(self._running.layout.hosts)

    def getHostPes(self, host: int) -> list[int]:
        if not 0 <= host < self.numHosts():
            raise CharmlikeError(f"there is no host {host}: this job's are 0 to {self.numHosts() - 1}")
        return list(self._running.layout.hosts[host])

    def getHostFirstPe(self, host: int) -> int:
        return self.getHostPes(host)[0]

    def getHostNumPes(self, host: int) -> int:
        return len(self.getHostPes(host))

    def getPeHost(self, pe: int) -> int:
        for host, pes in enumerate(self._running.layout.hosts):
            if pe in pes:
                return host
        raise CharmlikeError(f"there is no PE {pe}: this job's are 0 to {self.numPes() - 1}")

    def getPeHostRank(self, pe: int) -> int:
        return self.getHostPes(self.getPeHost(pe)).index(pe)

    def getTopoTreeEdges(
        self, pe: int, root_pe: int, pes: Sequence[int] | None = None, bfactor: int = 4
    ) -> tuple[int | None, list[int]]:
        """The parent and children of `pe` in a tree that spans `pes`."""
        return topology.edges(pe, root_pe, range(self.numPes()) if pes is None else pes, bfactor)

    def getTopoSubtrees(self, root_pe: int, pes: Sequence[int], bfactor: int = 4) -> list[list[int]]:
        """The PEs under each child of the root, that child first."""
        return topology.subtrees(root_pe, pes, bfactor)

    # Waiting

    def iwait(self, objs: Iterable[Source]) -> Iterator[Source]:
        """Yield each future or channel once, when it is ready."""
        return as_ready(self._running.scheduler, objs)

    def wait(self, objs: Iterable[Source]) -> None:
        """Suspend until each future or channel has been ready."""
        for _ in self.iwait(objs):
            pass

    def awaitCreation(self, *proxies: Proxy) -> None:
        """Suspend until all those chares' constructors have returned."""
        for proxy in proxies:
            target_of(proxy)
        for future in [proxy._constructed(awaitable=True) for proxy in proxies]:
            future.get()

    def sleep(self, secs: float) -> None:
        """Suspend a coroutine while the PE does other work. Anywhere else, block."""
        if self._pe is not None and self._pe.scheduler.in_coroutine:
            self._pe.scheduler.sleep(secs)
        else:
            time.sleep(secs)

    def scheduleCallableAfter(self, callable_obj: Callable[..., Any], secs: float, args: Iterable[Any] = ()) -> None:
        """Call it on this PE, outside any coroutine, no sooner than `secs` from now."""
        if not callable(callable_obj):
            raise CharmlikeError(f"a timer needs something to call, not {callable_obj!r:.80}")
        name = getattr(callable_obj, "__qualname__", None) or getattr(callable_obj, "__name__", "timer")
        self._running.services.spawn(callable_obj, tuple(args), name, delay=secs)

    def startQD(self, callback: Callable[[], Any]) -> None:
        """Call a future or a proxy's method when no method is running and no message is on its way."""
        self._running.quiescence.request(callback)

    def waitQD(self) -> None:
        """Suspend until then."""
        self._running.scheduler.check_may_wait()
        quiet: Future[None] = Future()
        self.startQD(quiet)
        quiet.get()

    # Sections and reducers

    def split(
        self,
        proxy: Proxy,
        numsections: int,
        section_func: Callable[[Any], Any] | None = None,
        elems: Iterable[Any] | None = None,
    ) -> list[Proxy]:
        """Sections of a collection, chosen by a function of each member or by lists of indexes."""
        return self._running.sections.split(proxy, numsections, section_func, elems)

    def combine(self, *proxies: Proxy) -> Proxy:
        """The section that is the union of these."""
        return self._running.sections.combine(proxies)

    addReducer = staticmethod(Reducer.addReducer)

    # Balancing and checkpoints

    def LBTurnInstrumentOn(self) -> None:
        """Measure loads on this PE, which is the default."""
        self._running.scheduler.measuring = True

    def LBTurnInstrumentOff(self) -> None:
        self._running.scheduler.measuring = False

    def checkpoint(self, dirname: str | os.PathLike[str], resume: Callable[[], object] | None = None) -> None:
        """Write the job to that folder and then call `resume`, as a restart from there does too."""
        self._running.checkpoints.take(os.fsdecode(dirname), resume)

    # Monitoring

    def phase(self, name: str) -> AbstractContextManager[None, None]:
        """Mark a stretch of the program in its profile."""
        return self._running.recorder.phase(name)

    def counter(self, name: str, value: float) -> None:
        """Add a point to a curve in the profile."""
        self._running.recorder.counter(name, value)

    def profile(self, seconds: float = 1.0) -> "Profile":
        """Where the whole job's time went in the last `seconds`."""
        asked = time.monotonic()
        from charmlike.viz import recent

        _ = self._running
        return recent(self._job_id, seconds, time.monotonic() - asked)

    def printStats(self) -> None:
        """Print this PE's time in each method, and its traffic."""
        totals = self._running.recorder.totals()
        lines = [f"PE {self.myPe()}", f"{'seconds':>12} {'calls':>12}  activity"]
        for name, (calls, seconds) in sorted(totals["activities"].items(), key=lambda item: -item[1][1]):
            if calls or seconds:
                lines.append(f"{seconds:12.6f} {f'{calls:,}' if calls else '':>12}  {name}")
        lines.append(
            f"{totals['messages_sent']:,} messages sent ({totals['bytes_sent']:,} bytes), "
            f"{totals['messages_received']:,} received"
        )
        print("\n".join(lines))


charm = Charm()
readonlies = Readonlies()
