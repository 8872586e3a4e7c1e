"""What every transport must do. `ends` gives one job's transports, by PE."""

import os
import random
import threading
import time
from contextlib import nullcontext
from types import SimpleNamespace
from unittest.mock import patch

import pytest
from ends import HOSTS, LIMIT, PES, WIRES, on, processes, receive

from charmlike import BacklogError
from charmlike.launch.linux import anonymous_file
from charmlike.runtime.transport.linked import LinkedTransport
from charmlike.runtime.transport.shm import ShmTransport


def shared_memory(limit=LIMIT):
    with os.fdopen(anonymous_file("heap"), "rb") as heap:
        return [ShmTransport(heap.fileno(), pe, PES, range(PES), limit) for pe in range(PES)]


def simulated():
    ends = []
    for host in HOSTS:
        with os.fdopen(anonymous_file("heap"), "rb") as heap:
            for pe in host:
                link = SimpleNamespace(send=lambda target, frames, source=pe: ends[target].arrive(source, frames))
                ends.append(LinkedTransport(heap.fileno(), pe, PES, host, LIMIT, link))
    return ends


@pytest.fixture(scope="module", params=["shared memory", "simulated", *WIRES])
def joined(request, mpis):
    if request.param in WIRES:
        with processes(request.param, mpis) as started:
            yield started.joined
    else:
        yield lambda: nullcontext(simulated() if request.param == "simulated" else shared_memory())


@pytest.fixture
def ends(joined):
    with joined() as ends:
        yield ends


def test_every_size_arrives_whole(ends):
    dice = random.Random(1)
    for size in [*range(1, 200), *range(8100, 8300, 7), 32_768, 32_769, 65_535, 65_536, 122_880, 122_881, 3_000_000]:
        frames = [dice.randbytes(size)]
        for pe in range(PES):
            ends[0].send_frames([pe], frames)
            assert receive(ends[pe]) == (0, frames)


def test_attachments_arrive_with_their_packet(ends):
    dice = random.Random(2)
    for count in (1, 2, 1500):
        frames = [dice.randbytes(dice.randint(1, 5000)) for _ in range(count + 1)]
        ends[1].send_frames(range(PES), frames)
        assert [receive(end) for end in ends] == [(1, frames)] * PES


@pytest.mark.parametrize("seed", range(4))
def test_each_packet_arrives_once_and_in_its_senders_order(ends, seed):
    dice = random.Random(seed)
    sent = {(source, target): [] for source in range(PES) for target in range(PES)}
    received = {link: [] for link in sent}

    def take(target):
        source, frames = receive(ends[target])
        received[source, target].append(frames)

    def waiting(target):
        return sum(len(sent[source, target]) - len(received[source, target]) for source in range(PES))

    for _ in range(1500):
        pe = dice.randrange(PES)
        if dice.random() < 0.5:
            # All ones, so that a stale byte taken for a ready mark would show.
            frames = [b"\xff" * dice.choice([1, 56, 57, 700, 8184, 8185, 40_000]) + dice.randbytes(2)]
            targets = dice.sample(range(PES), dice.randint(1, PES))
            ends[pe].send_frames(targets, frames)
            for target in targets:
                sent[pe, target].append(frames)
        else:
            for _ in range(min(waiting(pe), dice.randrange(5))):
                take(pe)
            ends[pe].recycle(dice.random() < 0.5)
    for pe in range(PES):
        for _ in range(waiting(pe)):
            take(pe)
        assert ends[pe].receive_frames() is None
    assert received == sent


def test_a_send_never_waits_for_the_receiver(ends):
    def frames(number):
        return [number.to_bytes(4), *[bytes(500_000)] * (number % 2000 == 0)]

    def flood(end, target):
        for number in range(100_000):
            end.send_frames([target], frames(number))

    def take(end, source):
        return all(receive(end) == (source, frames(number)) for number in range(100_000))

    on(ends[0], flood, 2)
    on(ends[2], flood, 0)
    assert on(ends[2], take, 0)
    assert on(ends[0], take, 2)


def test_a_packet_ends_a_sleep(ends):
    def sleep_until_woken(end):
        began = time.monotonic()
        while (received := end.receive_frames()) is None:
            end.sleep(60)
        return received, time.monotonic() - began < 30

    for source, target in (0, 2), (0, 2), (2, 1), (0, 1):
        sender = threading.Timer(0.05, ends[source].send_frames, ([target], [b"wake"]))
        sender.start()
        assert on(ends[target], sleep_until_woken) == ((source, [b"wake"]), True)
        sender.join()


def test_threads_can_send_at_once(ends):
    def send_from_threads(end):
        def send(name):
            for number in range(3000):
                end.send_frames([2], [bytes([name]) + number.to_bytes(4), *[bytes(40_000)] * (number % 100 == 0)])

        threads = [threading.Thread(target=send, args=(name,)) for name in range(3)]
        for thread in threads:
            thread.start()
        while any(thread.is_alive() for thread in threads):
            end.sleep(0.001)

    on(ends[0], send_from_threads)
    received = on(ends[2], lambda end: [receive(end)[1][0] for _ in range(9000)])
    for name in range(3):
        assert [int.from_bytes(text[1:]) for text in received if text[0] == name] == list(range(3000))


def test_an_alert_is_seen_once(ends):
    assert not ends[2].alerted()
    ends[0].send_frames([2], [b"urgent"])
    ends[0].alert(2)
    ends[0].send_frames([2], [b"later"])
    assert [receive(ends[2]), receive(ends[2])] == [(0, [b"urgent"]), (0, [b"later"])]
    assert ends[2].alerted()
    assert not ends[2].alerted()


def test_processes_can_send_to_one_inbox_at_once():
    count = 30_000
    with os.fdopen(anonymous_file("heap"), "rb") as heap:
        children = []
        for pe in (1, 2):
            if (pid := os.fork()) == 0:
                try:
                    end = ShmTransport(heap.fileno(), pe, PES, range(PES), LIMIT)
                    for number in range(count):
                        end.send_frames([0], [number.to_bytes(4) * (1 + number % 40), *[bytes(9)] * (number % 9 == 0)])
                finally:
                    os._exit(0)
            children.append(pid)
        end = ShmTransport(heap.fileno(), 0, PES, range(PES), LIMIT)
    expected = {1: 0, 2: 0}
    for _ in range(2 * count):
        source, frames = receive(end)
        assert frames[0] == expected[source].to_bytes(4) * (1 + expected[source] % 40)
        expected[source] += 1
    for pid in children:
        os.waitpid(pid, 0)


def test_a_backlog_past_the_limit_is_refused_and_nothing_is_lost():
    sender, receiver, _ = shared_memory(limit=4 << 20)
    for frames in ([b"x" * 5000], [b"x", b"y" * 300_000]):
        accepted = 0
        with pytest.raises(BacklogError, match="message_memory"):
            while True:
                sender.send_frames([1], frames)
                accepted += 1
        assert accepted * len(frames[-1]) > 3_000_000
        assert all(receive(receiver) == (0, frames) for _ in range(accepted))
        assert receiver.receive_frames() is None


@pytest.mark.parametrize("seed", range(5))
def test_addresses_pass_from_one_size_to_another_and_no_two_packets_share_any(seed):
    dice = random.Random(seed)
    with patch("resource.getrlimit", lambda kind: (64 << 20, -1)):  # messages get a quarter of `ulimit -v`
        sender, receiver, _ = shared_memory()
    for addresses in dice.choices([64 << 10, 128 << 10, 512 << 10, 2 << 20], k=10):
        sent = []
        with pytest.raises(BacklogError, match="addresses"):
            while True:
                sender.send_frames([1], frames := [b"", dice.randbytes(8) * (addresses // 9)])
                sent.append(frames)
        assert len(sent) * addresses >= 12 << 20
        assert [receive(receiver)[1] for _ in sent] == sent
        receiver.heap.trim()


def test_blocks_are_used_again_and_go_back_to_the_system_when_long_unused():
    sender, receiver, _ = shared_memory()
    for _ in range(50):
        sender.send_frames([1], [b"x", bytes(1 << 20)])
        receive(receiver)
    assert 1 << 20 < sender.heap.committed < 3 << 20
    deadline = time.monotonic() + 20
    while sender.heap.committed:
        assert time.monotonic() < deadline
        receiver.heap.trim()
        time.sleep(0.05)
