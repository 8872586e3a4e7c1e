"""Finding this user's running jobs and asking them questions."""

import json
import socket
import time
from collections.abc import Iterator
from typing import Any

from charmlike.viz.address import address, is_own, listening
from charmlike.viz.frame import Frame
from charmlike.viz.wire import Decoder, ProfileError

ANSWER_SECONDS = 10
EVER = 1 << 40  # milliseconds


def job_ids() -> list[str]:
    return [job_id for job_id, host in listening() if host == 0]


def connect(job_id: str, question: dict[str, Any], wait: float = 0) -> socket.socket:
    """A socket from which to read the answer. A job that is just starting gets `wait` seconds to listen."""
    deadline = time.monotonic() + wait
    while not (hosts := [host for found, host in listening() if found == job_id]):
        if time.monotonic() >= deadline:
            raise ProfileError(f"no job {job_id} of yours is running; `charmlike ps` lists those that are")
        time.sleep(0.02)
    connection = socket.socket(socket.AF_UNIX)
    try:
        connection.settimeout(ANSWER_SECONDS)
        connection.connect(address(job_id, hosts[0]))
        if not is_own(connection):
            raise PermissionError("its socket belongs to another user")
        connection.sendall(json.dumps(question).encode() + b"\n")
    except OSError as error:
        connection.close()
        raise ProfileError(f"cannot attach to job {job_id}: {error}") from None
    return connection


def ask(
    job_id: str, question: dict[str, Any], wait: float = 0, timeout: float | None = ANSWER_SECONDS
) -> Iterator[bytes]:
    """The answer, in pieces."""
    with connect(job_id, question, wait) as connection:
        connection.settimeout(timeout)
        try:
            while data := connection.recv(1 << 16):
                yield data
        except OSError as error:
            raise ProfileError(f"job {job_id} does not answer: {error}") from None


def history(job_id: str, decoder: Decoder, ms: int, wait: float, timeout: float) -> Iterator[Frame]:
    """The frames of the last `ms` milliseconds."""
    for data in ask(job_id, {"want": "history", "ms": ms}, wait, timeout):
        yield from decoder.feed(data)
    if not decoder.ended:
        raise ProfileError(f"job {job_id} ended before it had answered")


def check_admitted(job_id: str, decoder: Decoder) -> None:
    """At the end of a stream. A job turns a viewer away by sending nothing."""
    if not decoder.opened:
        raise ProfileError(f"job {job_id} has ended, or has too many viewers already")


def stack(job_id: str, pe: int) -> str:
    return b"".join(ask(job_id, {"want": "stack", "pe": pe})).decode(errors="replace")
