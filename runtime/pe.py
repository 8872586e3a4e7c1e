"""One PE, put together from its parts."""

from collections.abc import Callable
from functools import partial
from typing import Any

from charmlike.runtime.balance.migration import Migration
from charmlike.runtime.balance.rounds import Rounds
from charmlike.runtime.chares import chare, collection
from charmlike.runtime.chares.broadcasts import BroadcastHandler
from charmlike.runtime.chares.collection import Collection, Directory
from charmlike.runtime.chares.creation import Creator
from charmlike.runtime.chares.delivery import CallHandler
from charmlike.runtime.chares.proxy import ProxyDecoder
from charmlike.runtime.chares.sections import Sections
from charmlike.runtime.checkpoint.checkpoints import Checkpoints
from charmlike.runtime.checkpoint.restart import Restart
from charmlike.runtime.control.cut import Cut, Request, Script
from charmlike.runtime.control.ending import Ending
from charmlike.runtime.control.opening import Opening
from charmlike.runtime.control.placement import Placement
from charmlike.runtime.control.quiescence import Quiescence
from charmlike.runtime.control.waves import Waves
from charmlike.runtime.job import Layout, Supervisor
from charmlike.runtime.profile.recorder import Recorder
from charmlike.runtime.reductions.reducers import ReducerDecoder
from charmlike.runtime.reductions.teams import Teams
from charmlike.runtime.scheduler.message import Post
from charmlike.runtime.scheduler.scheduler import Scheduler
from charmlike.runtime.scheduler.services import Services
from charmlike.runtime.sync import futures
from charmlike.runtime.sync.channels import ChannelHandler
from charmlike.runtime.sync.futures import Futures
from charmlike.runtime.transport.base import Transport


class Pe:
    def __init__(
        self, layout: Layout, transport: Transport, recorder: Recorder, supervisor: Supervisor, readonlies: object
    ) -> None:
        self.layout = layout
        self.recorder = recorder
        post = Post(transport, recorder)
        self.scheduler = Scheduler(post, len(layout.neighbours) > layout.cores)
        self.services = Services(self.scheduler)
        self.futures = Futures(self.scheduler)

        self.directory = Directory(self.scheduler, self.futures, chare.Chare)
        self.creator = Creator(self.directory)
        self.sections = Sections(self.directory)
        ProxyDecoder(self.directory)
        for handler in (CallHandler, BroadcastHandler, ChannelHandler, Teams):
            handler(self.directory)
        ReducerDecoder(post.codec)

        waves = Waves(self.services)
        self.opening = Opening(self.services, readonlies)
        self.ending = Ending(self.services, self.directory, waves, self.opening, supervisor)
        self.cut = Cut(self.services, waves, self.act_in_cut)
        self.quiescence = Quiescence(self.services, waves, self.cut, self.ending.rest)
        self.placement = Placement(self.services, self.directory, waves)
        self.creator.seal = self.seal
        self.directory.teams.request_tidying = partial(self.cut.request, ("tidy",))
        migration = Migration(self.services, self.directory, waves, self.cut, self.placement)
        self.rounds = Rounds(self.services, self.directory, waves, self.cut, migration)
        self.checkpoints = Checkpoints(self.services, self.directory, waves, self.cut, self.quiescence, self.ending)
        self.restart = Restart(self.checkpoints, waves)

    def run(self, entry: Callable[[list[str]], Any], args: list[str], restart: str | None = None) -> None:
        """Work until the job ends. PE 0 starts `entry`, a function or a chare class, or restarts from a checkpoint."""
        if self.layout.pe != 0:
            self.services.soon(self.opening.wait)
        else:
            if restart is not None:
                self.cut.request(("restart", restart))
            elif isinstance(entry, type):
                self.checkpoints.exempt.add(self.creator.main_chare(entry, args))
            else:
                name = getattr(entry, "__name__", "entry")
                self.checkpoints.exempt.add(self.services.spawn(entry, (args,), name, coroutine=True))
            self.services.soon(self.opening.release)
        self.scheduler.run()
        self.ending.report_unread()

    def seal(self, array: Collection) -> None:
        self.opening.release(start=False)
        self.scheduler.block("call ckDoneInserting", partial(self.cut.request, ("seal", array.id)))

    def act_in_cut(self, requests: list[Request]) -> Script[None]:
        wanted = {request[0] for request in requests}
        sealed = {request[1] for request in requests if request[0] == "seal"}
        if "restart" in wanted:
            yield from self.restart.load(next(request[1] for request in requests if request[0] == "restart"))
        busy = yield from self.placement.find_open_teams()
        if sealed:
            yield from self.placement.seal(sealed, busy)
        elif "tidy" in wanted:
            yield from self.placement.change([], busy)
        yield from self.rounds.act(wanted, sealed, busy)
        if "checkpoint" in wanted:
            yield from self.cut.land()
            yield from self.checkpoints.save([request for request in requests if request[0] == "checkpoint"], busy)


def activate(pe: Pe | None) -> None:
    """Make it the PE that `Future()`, `Chare()` and the like refer to."""
    futures.activate(None if pe is None else pe.futures)
    collection.activate(None if pe is None else pe.directory)
