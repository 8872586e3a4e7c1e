"""What the transports between hosts promise beyond the conformance suite. PEs 0 and 1 share a host; 2 is on another."""

import ctypes
import os
import socket
import sys
import time
import zlib
from contextlib import ExitStack, suppress

import psutil
import pytest
import zmq
from ends import LIMIT, WIRES, call_method, processes, receive
from jobs import needs, wait_until

from charmlike import BacklogError, CharmlikeError, LinkError
from charmlike.launch.linux import anonymous_file
from charmlike.runtime.transport.network import NetworkTransport
from charmlike.runtime.transport.sockets import Sockets
from charmlike.runtime.transport.zeromq import ZmqWire


@pytest.fixture(scope="module", params=WIRES)
def joined(request, mpis):
    with processes(request.param, mpis) as started:
        yield started.joined


@pytest.fixture
def ends(joined):
    with joined() as ends:
        yield ends


def test_what_was_sent_arrives_while_the_sender_holds_the_gil(ends, tmp_path):
    packets = [[b"first"], [b"array", bytes(30 << 20)], *([number.to_bytes(4) * 100] for number in range(30_000))]
    os.mkfifo(gate := tmp_path / "gate")

    def send_and_freeze(end):
        descriptor = os.open(gate, os.O_RDWR)
        for frames in packets:
            end.send_frames([2], frames)
        ctypes.PyDLL(None).read(descriptor, ctypes.create_string_buffer(1), 1)
        os.close(descriptor)

    ends[0].start(send_and_freeze)
    try:
        assert ends[2].run(lambda end: all(receive(end) == (0, frames) for frames in packets))
    finally:
        gate.write_bytes(b"x")
        ends[0].result()


def test_a_backlog_stays_with_its_sender_and_is_refused_past_the_limit(joined):
    def fill(end, frames):
        accepted = 0
        with pytest.raises(BacklogError, match="message_memory"):
            while True:
                end.send_frames([2], frames)
                accepted += 1
        return accepted

    limit = 32 << 20
    with joined(limit) as (sender, _, receiver):
        for frames in ([b"x" * 1000], [b"x", b"y" * 20_000, b"z" * 300_000]):
            accepted = sender.run(fill, frames)
            assert 0.5 * limit < accepted * sum(map(len, frames)) < 1.3 * limit
            assert receiver.run(
                lambda end, f, count: all(receive(end) == (0, f) for _ in range(count)), frames, accepted
            )
            sender.send_frames([2], [b"next"])
            assert receive(receiver) == (0, [b"next"])


def test_a_receiver_without_room_loses_nothing(joined):
    def look_ahead(end):
        with pytest.raises(BacklogError):
            wait_until(lambda: end.recycle(False))

    own, large = [b"own", bytes(6 << 20)], [b"large", b"a" * 3000, b"b" * (4 << 20)]
    with joined(8 << 20) as (sender, _, receiver):
        receiver.send_frames([2], own)
        sender.send_frames([2], large)
        receiver.run(look_ahead)
        assert [receive(receiver), receive(receiver)] == [(2, own), (0, large)]


def test_a_packet_above_2_gib(joined):
    needs(psutil.virtual_memory().available > 10 << 30, "10 GB of free memory")
    size = (2 << 30) + 12345

    def send(end):
        import numpy as np

        data = np.zeros(size, np.uint8)
        data[::1_000_003] = 1 + np.arange(len(data[::1_000_003])) % 255
        data[-1] = 7
        end.send_frames([2], [b"huge", data])
        return zlib.crc32(data)

    with joined(3 << 30) as (sender, _, receiver):
        sender.start(send)
        received = receiver.run(lambda end: [(len(frame), zlib.crc32(frame)) for frame in receive(end, 100)[1]])
        assert received == [(4, zlib.crc32(b"huge")), (size, sender.result())]


def test_the_last_packets_are_flushed_at_the_end(ends):
    def send_and_close(end):
        for number in range(5000):
            end.send_frames([2], [number.to_bytes(4) * 500])
        end.close(30)

    ends[0].start(send_and_close)
    assert ends[2].run(lambda end: all(receive(end) == (0, [number.to_bytes(4) * 500]) for number in range(5000)))
    for end in ends[1:]:
        end.start(call_method, "close")
    for end in ends:
        end.result()


def test_ending_with_packets_unread_is_quick(ends):
    for source, target in (0, 2), (2, 0), (2, 1):
        ends[source].send_frames([target], [b"x", bytes(20 << 20)])
        ends[source].send_frames([target], [b"y"])
    ends[0].receive_frames()
    began = time.monotonic()
    for end in ends:
        end.start(call_method, "close", 60)
    for end in ends:
        end.result()
    assert time.monotonic() - began < 30


def test_python_sees_no_thread_and_an_idle_transport_uses_little_cpu(ends):
    def idle(end):
        began, used = time.monotonic(), time.process_time()
        while time.monotonic() - began < 1:
            end.sleep(1)
        return len(sys._current_frames()), time.process_time() - used

    ends[0].send_frames([2], [b"x"])
    receive(ends[2])
    threads, seconds = ends[2].run(idle)
    assert threads == 1
    assert seconds < 0.2


def test_a_forked_child_disturbs_nothing(ends):
    def fork(end):
        end.send_frames([2], [b"before"])
        if (pid := os.fork()) == 0:
            try:
                with pytest.raises(CharmlikeError, match="forked child"):
                    end.send_frames([2], [b"from the child"])
                end.recycle(False)
                end.close()
                os._exit(0)
            finally:
                os._exit(1)
        status = os.waitpid(pid, 0)[1]
        end.send_frames([2], [b"after"])
        return status

    ends[2].send_frames([0], [b"for the parent"])
    assert ends[0].run(fork) == 0
    assert [receive(ends[2]), receive(ends[2])] == [(0, [b"before"]), (0, [b"after"])]
    assert receive(ends[0]) == (2, [b"for the parent"])


# ZeroMQ alone. Here each PE is a host of its own, in this process.


@pytest.fixture
def zeromq():
    with ExitStack() as stack:

        def make(pes, keys=None, reroute=lambda endpoints: endpoints, **options):
            keys = keys or [zmq.curve_keypair()] * pes
            sockets = [Sockets("127.0.0.1", keys[pe], pes) for pe in range(pes)]
            endpoints = reroute([each.endpoint for each in sockets])
            ends = []
            for pe in range(pes):
                with os.fdopen(anonymous_file("heap"), "rb") as heap:

                    def make_wire(heap, pe=pe):
                        return ZmqWire(heap, pe, sockets[pe], endpoints, **options)

                    ends.append(NetworkTransport(heap.fileno(), pe, pes, [pe], LIMIT, make_wire, "node{}".format))
                stack.callback(ends[-1].close, 0.2)
            return ends

        yield make


def port_of(endpoint):
    return int(endpoint.rpartition(":")[2])


@pytest.mark.parametrize("knows", ["nothing", "the public key", "both keys"])
def test_only_a_holder_of_the_jobs_keys_is_heard(zeromq, knows):
    keys = zmq.curve_keypair()
    end, _ = zeromq(2, [keys, keys])
    frame = (1).to_bytes(16, "little") + (5 << 8).to_bytes(8, "little") + b"hello"
    with zmq.Context() as context, context.socket(zmq.DEALER) as stranger:
        stranger.linger = 0
        if knows != "nothing":
            stranger.curve_serverkey = keys[0]
            stranger.curve_publickey, stranger.curve_secretkey = keys if knows == "both keys" else zmq.curve_keypair()
        with stranger.get_monitor_socket(zmq.EVENT_HANDSHAKE_SUCCEEDED | zmq.EVENT_DISCONNECTED) as monitor:
            stranger.connect(end.wire.sockets.endpoint)
            with suppress(zmq.Again):  # it has been refused already
                stranger.send(frame, zmq.DONTWAIT)
            assert monitor.poll(20_000)
            admitted = int.from_bytes(monitor.recv()[:2], "little") == zmq.EVENT_HANDSHAKE_SUCCEEDED
            stranger.disable_monitor()
        assert admitted == (knows == "both keys")
        if admitted:
            assert receive(end) == (1, [b"hello"])
        assert end.receive_frames() is None


def wait_for_error(end):
    with pytest.raises(LinkError) as caught:
        receive(end)
    return str(caught.value)


def test_a_connection_that_breaks_or_cannot_be_made_is_an_error_that_names_the_host(zeromq):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        nowhere = f"tcp://127.0.0.1:{closed.getsockname()[1]}"
        keys = [zmq.curve_keypair()] * 5
        ends = zeromq(5, keys, lambda endpoints: [*endpoints[:4], nowhere])
        ends[0].send_frames([1], [b"first"])
        assert receive(ends[1]) == (0, [b"first"])
        port = port_of(ends[1].wire.sockets.endpoint)
        (accepted,) = (each for each in psutil.Process().net_connections() if each.laddr.port == port and each.raddr)
        with socket.socket(fileno=os.dup(accepted.fd)) as connection:
            connection.shutdown(socket.SHUT_RDWR)
        ends[3].send_frames([4], [b"unheard"])
        assert "PE 1 on host node1: the connection to tcp://127.0.0.1:" in wait_for_error(ends[0])
        assert f"PE 4 on host node4: nothing answers at {nowhere}" in wait_for_error(ends[3])
    with pytest.raises(LinkError, match="node1"):
        ends[0].send_frames([1], [b"second"])
    assert ends[1].receive_frames() is None


def test_a_peer_that_has_ended_or_is_busy_is_no_error(zeromq):
    sender, ended, busy = zeromq(3)
    sender.send_frames([1, 2], [b"x", bytes(20 << 20)])
    receive(ended)
    ended.close()
    sender.send_frames([1], [b"too late"])
    with pytest.raises(AssertionError, match="nothing came"):
        receive(sender, 3.5)
    assert receive(busy) == (0, [b"x", bytes(20 << 20)])


def test_connections_are_made_on_demand_and_idle_ones_are_closed(zeromq):
    hub, *others = zeromq(7, connections_kept=2)
    assert hub.wire.connections == 0
    for round in range(2):
        hub.send_frames(range(1, 7), [bytes([round])])
        assert [receive(end) for end in others] == [(0, [bytes([round])])] * 6
        wait_until(lambda: not any(end.receive_frames() for end in others) and hub.wire.connections == 2)
    assert not any(end.wire.connections for end in others)
    with pytest.raises(AssertionError, match="nothing came"):
        receive(hub, 3)
