"""The event loop of an agent or a head, and waiting in it for plain descriptors."""

import asyncio
import os
from collections.abc import Coroutine
from typing import Any, TypeVar

import uvloop

T = TypeVar("T")


def in_new_loop(work: Coroutine[Any, Any, T]) -> T:
    """Unlike `asyncio.run`, this spends no time on taking the loop apart."""
    return uvloop.new_event_loop().run_until_complete(work)


async def ready(descriptor: int, *, writing: bool = False) -> None:
    loop = asyncio.get_running_loop()
    event = asyncio.Event()
    (loop.add_writer if writing else loop.add_reader)(descriptor, event.set)
    try:
        await event.wait()
    finally:
        (loop.remove_writer if writing else loop.remove_reader)(descriptor)


async def write_all(descriptor: int, data: bytes) -> None:
    os.set_blocking(descriptor, False)
    while data:
        await ready(descriptor, writing=True)
        data = data[os.write(descriptor, data) :]
