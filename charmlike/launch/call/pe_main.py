"""The program that every PE runs for `charmlike.run`."""

import os
import socket
import sys
from types import ModuleType

from charmlike import charm
from charmlike.launch import wire
from charmlike.launch.call import shipping
from charmlike.launch.pe import ticket
from charmlike.runtime.reductions.reducers import install_reducers


def serve(request: int, reply: int) -> None:
    # Opened afresh, since the PEs share the inherited descriptor's position.
    with open(f"/proc/self/fd/{request}", "rb") as file:
        (main, args, reducers, options), definitions = shipping.receive(file)
    install_reducers(reducers)
    vars(charm.options).update(options)

    def entry(_: list[str]) -> None:
        value = main(*args)
        with open(f"/proc/self/fd/{reply}", "wb") as file:
            try:
                shipping.send_back(file, value, definitions)
            except Exception as error:
                error.add_note("while pickling the value for the caller of charmlike.run")
                raise
        charm.exit()

    charm.start(entry)


def _files() -> list[int]:
    if inherited := os.environ.pop(ticket.CALL, None):
        return [int(word) for word in inherited.split()]
    held = ticket.obtain()
    assert held
    with held.connect() as connection:
        wire.send(connection, "call", held.pe)
        files = socket.recv_fds(connection, 1, 2)[1]
    if not files:  # the job has ended already
        raise SystemExit(1)
    return files


if __name__ == "__main__":
    # The caller's names go into __main__, where they must not meet ours.
    _ours, sys.modules["__main__"] = sys.modules["__main__"], ModuleType("__main__")
    del sys.argv[0]
    serve(*_files())
