"""The abstract sockets at which running jobs offer their profiles. They have no permissions, so both ends check."""

import os
import re
import socket
import struct


def address(job_id: str, host: int = 0) -> str:
    return f"\0charmlike-monitor/{os.geteuid()}/{job_id}/{host}"


def listening() -> list[tuple[str, int]]:
    """The job id and host number of each socket named for this user."""
    with open("/proc/net/unix", errors="replace") as table:
        found = re.findall(rf" @charmlike-monitor/{os.geteuid()}/([^/\n]+)/(\d+)$", table.read(), re.MULTILINE)
    return sorted({(job_id, int(host)) for job_id, host in found})


def is_own(connection: socket.socket) -> bool:
    """Whether the other end runs as the same user."""
    credentials = struct.Struct("iII")
    _, uid, _ = credentials.unpack(connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, credentials.size))
    return bool(uid == os.geteuid())
