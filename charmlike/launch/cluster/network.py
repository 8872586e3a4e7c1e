"""The IPv4 addresses at which the hosts of a job reach each other."""

import fcntl
import socket
import struct
from contextlib import suppress

ANY = "0.0.0.0"
_GET_INTERFACE_ADDRESS = 0x8915


def resolve(name: str) -> str | None:
    try:
        return socket.gethostbyname(name)
    except (OSError, UnicodeError):
        return None


def is_loopback(address: str) -> bool:
    return address.startswith("127.")


def is_own(address: str) -> bool:
    with socket.socket(type=socket.SOCK_DGRAM) as probe, suppress(OSError):
        probe.bind((address, 0))
        return True
    return False


def source_toward(address: str) -> str | None:
    """This machine's address on the route to another. Connecting a datagram socket sends nothing."""
    with socket.socket(type=socket.SOCK_DGRAM) as probe, suppress(OSError):
        probe.connect((address, 1))
        return str(probe.getsockname()[0])
    return None


def own_address() -> str:
    """The address of this machine's name or, where that is loopback, of its first network interface."""
    named = resolve(socket.gethostname())
    if named and not is_loopback(named) and is_own(named):
        return named
    for _, interface in socket.if_nameindex():
        with socket.socket(type=socket.SOCK_DGRAM) as probe, suppress(OSError):
            answer = fcntl.ioctl(probe, _GET_INTERFACE_ADDRESS, struct.pack("256s", interface.encode()))
            if not is_loopback(address := socket.inet_ntoa(answer[20:24])):
                return address
    return "127.0.0.1"


def reserve_port(address: str) -> socket.socket:
    """While this is open its port is given to nobody else, yet ZeroMQ can bind it."""
    holder = socket.socket()
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    holder.bind((address, 0))
    return holder
