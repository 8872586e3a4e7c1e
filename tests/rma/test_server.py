"""The agent's checks, which must hold whatever an origin believes."""

import marshal
from contextlib import suppress

import numpy as np
import pytest
import zmq
from jobs import wait_until

from charmlike.launch import rma_server
from charmlike.launch.linux import anonymous_file
from charmlike.runtime.errors import WindowError
from charmlike.runtime.rma.over_zmq import GET, PUT, SUM, SWAP_IF, UPDATE, Connection
from charmlike.runtime.rma.pages import Mapping
from charmlike.runtime.rma.store import EXTENT, SERVER_PORT, Store, whole_pages

SEAL, FIRST, COUNT = 77, 8, 4


@pytest.fixture(scope="module")
def served():
    store, keys, size = Store(anonymous_file("windows"), 0), zmq.curve_keypair(), whole_pages(1)
    record = store.reserve(size)
    words = np.frombuffer(Mapping(store.fd, record, size), np.int64)
    EXTENT.pack_into(words, 0, SEAL, record + 8 * FIRST, 8 * COUNT, 0)
    rma_server.start(store.fd, "127.0.0.1", keys, print)
    port = wait_until(lambda: store.header.advance(SERVER_PORT, 0))
    context = zmq.Context()
    yield Connection(context, "127.0.0.1", port, keys), record, words, keys
    context.destroy(linger=0)


@pytest.mark.parametrize("kind", [PUT, GET, UPDATE, SWAP_IF])
@pytest.mark.parametrize(
    ("seal", "start", "count", "strides", "reason"),
    [
        (SEAL, COUNT, 1, None, "out of bounds"),
        (SEAL, COUNT - 1, 2, None, "out of bounds"),
        (SEAL, -1, 1, None, "out of bounds"),
        (SEAL, 0, 2, ((2,), (COUNT,)), "out of bounds"),
        (SEAL, 0, 2, ((2,), (-1,)), "out of bounds"),
        (SEAL + 1, 0, 1, None, "freed or detached"),
    ],
)
def test_a_wrong_request_is_refused(served, kind, seal, start, count, strides, reason):
    connection, record, words, _ = served
    before = words.copy()
    connection.add((kind, record, seal, "<i8", start, count, strides, b"\1" * 8 * count, SUM), 0)
    with pytest.raises(WindowError, match=reason):
        connection.complete()
    assert (words == before).all()


def test_only_the_jobs_key_is_served(served):
    connection, record, words, keys = served

    def put(value):
        return PUT, record, SEAL, "<i8", value, 1, None, np.int64(value).tobytes(), 0

    with connection.socket.context.socket(zmq.DEALER) as stranger:
        stranger.linger = 0
        stranger.curve_publickey, stranger.curve_secretkey = zmq.curve_keypair()
        stranger.curve_serverkey = keys[0]
        with stranger.get_monitor_socket(zmq.EVENT_HANDSHAKE_FAILED_AUTH) as refusals:
            stranger.connect(connection.socket.last_endpoint.decode())
            with suppress(zmq.Again):  # it has been refused already
                stranger.send(marshal.dumps([put(1)]), zmq.DONTWAIT)
            assert refusals.poll(20_000)
    connection.add(put(2), 0)
    connection.complete()
    assert words[FIRST : FIRST + COUNT].tolist() == [0, 0, 2, 0]
