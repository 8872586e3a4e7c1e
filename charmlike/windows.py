"""Connects windows to the running job. A PE loads their machinery, and NumPy, when it first makes one."""

from functools import cache
from typing import TYPE_CHECKING

from charmlike.charm import charm
from charmlike.launch.pe.member import Member
from charmlike.runtime.pe import Pe
from charmlike.runtime.rma.window import Window, serve_with

if TYPE_CHECKING:
    from charmlike.runtime.rma.link import Carrier
    from charmlike.runtime.rma.registry import Registry

__all__ = ["Window"]


def has_sound_windows() -> bool:
    """Open MPI 4.1's atomics on a dynamic window return wrong values, and report no error."""
    from mpi4py import MPI

    return MPI.get_vendor()[0] != "Open MPI"


def carrier_for(pe: Pe, member: Member) -> "Carrier | None":
    if len(pe.layout.hosts) == 1:
        return None
    if member.transport == "mpi" and has_sound_windows():
        from charmlike.runtime.rma.over_mpi import MpiCarrier

        return MpiCarrier(pe.services)
    from charmlike.runtime.rma.over_zmq import ZmqCarrier

    return ZmqCarrier(pe.services, member.address, member.keys, member.serve_windows)


@cache
def registry() -> "Registry":
    from charmlike.runtime.rma.registry import Registry

    pe = charm._running
    member = pe.ending.supervisor
    assert isinstance(member, Member)
    return Registry(pe.services, pe.layout, member.windows_fd, carrier_for(pe, member))


serve_with(registry)
