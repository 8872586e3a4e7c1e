"""What windows promise on every transport. Each scenario runs on every member of a collection at once.

As a program, this runs the scenarios named as its arguments, or all, and prints what went wrong in each.
"""

import json
import os
import time
import traceback
import warnings
from random import Random

import numpy as np
from pytest import raises

from charmlike import (
    ArgumentError,
    Array,
    Chare,
    ChareIndexError,
    Future,
    Group,
    NotThreadedError,
    Reducer,
    Window,
    WindowBoundsError,
    WindowError,
    charm,
    coro,
)

SIZE = 5  # more members than PEs, so that some share one
PATIENCE = 30  # seconds, for what would otherwise never end
SCENARIOS = {}


def scenario(function=None, *, over=lambda: Array(Member, SIZE)):
    if function is None:
        return lambda function: scenario(function, over=over)
    SCENARIOS[function.__name__] = function, over
    return function


class Member(Chare):
    @coro
    def play(self, name, *args):
        try:
            SCENARIOS[name][0](self, *args)
        except BaseException:
            print(json.dumps({name: traceback.format_exc(3)}), flush=True)

    def arrived(self, source, scale=1):
        self.notices.send(self.window.local[source] * scale)

    def lock_plainly(self):
        self.window.lock(0)

    def poll_plainly(self, go):
        go.send()
        deadline = time.monotonic() + PATIENCE
        while not self.window.test():
            assert time.monotonic() < deadline

    def add_rank(self, total):
        self.contribute(self.thisIndex[0], Reducer.sum, total)

    @coro
    def pass_round(self):
        pass_round(self)

    def barrier(self):
        self.allreduce().get()


def neighbours(window):
    size = len(window.members)
    return window.members[(window.rank - 1) % size], window.members[(window.rank + 1) % size]


def pass_round(self, **options):
    with Window.allocate(self, 3, np.int64, **options) as window:
        assert window.local.tolist() == [0, 0, 0]
        window.fence()
        window.put([window.rank, 7], neighbours(window)[1], 1)
        window.fence()
        assert window.local.tolist() == [0, (window.rank - 1) % len(window.members), 7]
        return window.members


@scenario(over=lambda: Group(Member))
def over_a_group(self):
    assert pass_round(self) == tuple(range(charm.numPes()))


@scenario(over=lambda: Array(Member, (2, 3)))
def over_a_grid(self):
    assert pass_round(self) == tuple(np.ndindex(2, 3))


def sparse():
    array = Array(Member, ndims=1)
    for index in (2**70, -4, 9):
        array.ckInsert(index, onPE=index % charm.numPes())
    array.ckDoneInserting()
    return array


@scenario(over=sparse)
def over_a_sparse_array(self):
    assert pass_round(self) == ((-4,), (9,), (2**70,))


@scenario(over=lambda: Array(Member, SIZE)[::2])
def over_a_section(self, section):
    assert pass_round(self, section=section) == ((0,), (2,), (4,))
    with Window.allocate(self, 1, section=section) as window, raises(ChareIndexError, match="not a member"):
        window.put(1, 1)


@scenario(over=lambda: charm.combine(Array(Member, 2), Group(Member)))
def over_a_union(self, section):
    assert len(pass_round(self, section=section)) == 2 + charm.numPes()


@scenario(over=lambda: charm.combine(Chare(Member, onPE=0), Chare(Member, onPE=charm.numPes() - 1)))
def over_single_chares(self, section):
    assert len(pass_round(self, section=section)) == 2
    assert len(pass_round(self)) == 1


@scenario
def other_collectives_may_follow_while_a_window_is_being_made(self):
    for turn in range(20 * (self.thisIndex == (0,))):
        total = Future()
        first = self.thisProxy.pass_round(ret=True)
        charm.sleep(turn * 1e-4)
        self.thisProxy.add_rank(total)
        second = self.thisProxy.pass_round(ret=True)
        assert total.get() == sum(range(SIZE))
        first.get()
        second.get()


@scenario
def parts_of_any_size_and_dtype(self):
    record = np.dtype([("id", "i2"), ("at", "f8", 2)])
    for dtype in (bool, np.float16, np.complex128, "datetime64[s]", "U3", record):
        with Window.allocate(self, self.thisIndex[0], dtype) as window:
            data = np.ones(SIZE - 1, dtype)
            window.put(data[:0], 0)
            window.put(data[: (window.rank + 1) % SIZE], neighbours(window)[1])
            window.fence()
            assert window.local.tobytes() == data[: window.rank].tobytes()
            assert window.get(np.zeros_like(data), SIZE - 1).tobytes() == data.tobytes()


@scenario
def slices_and_strided_data(self):
    with Window.allocate(self, (4, 5, 6), np.int32) as window:
        right, expected, random = neighbours(window)[1], np.zeros((4, 5, 6), np.int32), np.random.default_rng(1)
        for where in (
            np.s_[1:3],
            np.s_[..., 2],
            np.s_[::-1, 1, ::2],
            np.s_[2, -1, 3],
            np.s_[:, 1:4, 5:0:-2],
            np.s_[2:2],
        ):
            data = random.integers(99, size=expected[where].shape[::-1], dtype=np.int16).T
            window.put(data, right, where)
            window.flush(right)
            window.accumulate(3, right, where)
            window.flush(right)
            expected[where] = data + 3
            wide = np.zeros((*data.shape, 2), np.int64)
            assert (window.get(wide[..., 1], right, where) == expected[where]).all()
            assert (window.get_accumulate(data, wide[..., 0], right, where) == expected[where]).all()
            expected[where] += data
            window.put(window.get(np.empty(data.shape, np.int32), right, where) * np.int32(2), right, where)
            window.flush(right)
            expected[where] *= 2
        window.fence()
        assert (window.local == expected).all()


def random_index(random, shape):
    def item(extent):
        if extent and random.random() < 0.25:
            return random.randrange(-extent, extent)
        edges = [None, None, None, *range(-extent, extent + 1)]
        return slice(random.choice(edges), random.choice(edges), random.choice([None, 1, 2, -1, -3, 2**70]))

    items = [item(extent) for extent in shape]
    first = random.randint(0, len(items))
    if random.random() < 0.5:
        items[first : random.randint(first, len(items))] = [...]
    return tuple(items)


@scenario(over=lambda: Group(Member))
def slices_agree_with_numpy(self):
    random = Random(self.thisIndex)
    for shape, dtype in (
        ((), "f8"),
        ((3, 0), "i8"),
        ((9,), "u1"),
        ((5, 6), "i2"),
        ((4, 1, 5), "f4"),
        ((3, 4, 5), "i8"),
        ((4, 5), "c16"),
        ((4, 5), "S3"),
        ((4, 5), ">i4"),
        ((150, 200), "f8"),
    ):
        with Window.allocate(self, shape, dtype) as window:
            right, expected = neighbours(window)[1], np.zeros(shape, dtype)
            for turn in range(40):
                where = random_index(random, shape)
                wanted = np.shape(expected[where])
                data = np.array((np.arange(np.prod(wanted, dtype=int)) + turn).reshape(wanted) % 100, dtype)
                data = np.array(data, order="CF"[turn % 2])
                data = np.flip(data) if turn % 3 == 0 else data
                window.put(data, right, where)
                window.flush(right)
                expected[where] = data
                where = random_index(random, shape)
                out = np.ones(np.shape(expected[where]), dtype, "CF"[turn % 4 // 2])
                assert (window.get(out, right, where) == expected[where]).all(), (shape, dtype, where)
            assert (window.get(np.ones(shape, dtype), right) == expected).all(), (shape, dtype)


@scenario(over=lambda: Group(Member))
def many_unflushed_operations_of_many_shapes(self):
    with Window.allocate(self, 2000, np.int64) as window:
        expected = np.zeros(2000, np.int64)
        for turn in range(1200):
            where = np.s_[: 2 + turn : 2]
            window.accumulate(turn, neighbours(window)[1], where)
            expected[where] += turn
        window.fence()
        assert (window.local == expected).all()


@scenario(over=lambda: Group(Member))
def large_transfers(self):
    with Window.allocate(self, (2, 1_200_000)) as window:
        right, data = neighbours(window)[1], np.arange(1_200_000.0)
        window.put(data, right)
        window.put(data.reshape(2, -1)[1], right, np.s_[1, ::2])
        data[:] = -1
        window.fence()
        assert (window.local[0] == np.arange(1_200_000)).all()
        assert (window.get(np.empty((2, 600_000)), right, np.s_[:, ::2]) == window.local[:, ::2]).all()
        assert window.local[1, :4].tolist() == [600_000, 0, 600_001, 0]
        window.fence()
        window.accumulate(data, right)
        data[:] = 2
        assert (window.get_accumulate(data, data, right) == np.arange(1_200_000) - 1).all()
        window.fence()
        assert (window.local[0] == np.arange(1_200_000) + 1).all()


@scenario
def operations_agree_with_numpy(self):
    ufuncs = {Reducer.sum: np.add, Reducer.product: np.multiply, Reducer.max: np.maximum, Reducer.min: np.minimum}
    ufuncs |= {"replace": lambda old, new: new, Reducer.nop: lambda old, new: old}
    whole = {getattr(Reducer, f"logical_{name}"): getattr(np, f"logical_{name}") for name in ("and", "or", "xor")}
    whole |= {f"bitwise_{name}": getattr(np, f"bitwise_{name}") for name in ("and", "or", "xor")}
    for dtype in map(np.dtype, ("?", "i1", "u2", "i4", "u8", "i8", "f4", "f8")):
        with Window.allocate(self, 4, dtype) as window:
            right = neighbours(window)[1]
            old, new = np.array([[0, 5, -3, 100], [6, 0, 2, -7]]).astype(dtype)
            for op, ufunc in (ufuncs | (whole if dtype.kind != "f" else {})).items() if window.rank % 4 == 0 else ():
                window.put(old, right)
                window.flush(right)
                assert (window.get_accumulate(new[:3], np.empty(3, dtype), right, 0, op) == old[:3]).all()
                assert window.fetch_and_op(new[3].item(), right, 3, op) == old[3]
                found = window.get(np.empty(4, dtype), right)
                assert (found == ufunc(old, new).astype(dtype)).all(), (dtype, op, found)
            window.put(old, right)
            window.flush(right)
            assert window.compare_and_swap(new[0], old[0], right, 1) == old[1]
            assert window.compare_and_swap(new[0], old[0], right, 0) == old[0]
            assert window.get(np.empty(2, dtype), right).tolist() == [new[0], old[1]]


@scenario
def no_update_is_lost(self):
    turns = 20_000 if charm.numHosts() == 1 else 40
    with Window.allocate(self, 3, np.int64) as counts, Window.allocate(self, 4, np.complex128) as sums:
        tickets = []
        for _ in range(turns):
            tickets.append(counts.fetch_and_op(1, 0, 0))
            counts.accumulate(2, 0, 1)
            seen = -1
            while seen != (seen := counts.compare_and_swap(seen + 1, seen, 0, 2)):
                pass
        for _ in range(turns // 20):
            sums.accumulate(np.array([1j, 0.5]), SIZE - 1, np.s_[::2])
        counts.fence()
        sums.fence()
        assert counts.get(np.empty(3, int), 0).tolist() == [SIZE * turns, 2 * SIZE * turns, SIZE * turns]
        assert (sums.get(np.empty(4, complex), SIZE - 1) == np.array([1j, 0, 0.5, 0]) * (turns // 20) * SIZE).all()
        assert sorted(np.concatenate(self.allreduce(np.array(tickets), Reducer.gather).get())) == [*range(SIZE * turns)]


@scenario
def futures_and_notified_puts(self):
    with Window.allocate(self, SIZE, np.int64) as self.window:
        window, self.notices = self.window, Future(SIZE)
        right = neighbours(window)[1]
        window.rput([4, 5], right).get()
        window.raccumulate(1, right, 1).get()
        assert window.rget_accumulate(10, np.empty(1, int), right, 0).get() == 4
        futures = [window.rget(np.empty(1, float), right, offset) for offset in range(3)]
        assert [future.get()[0] for future in futures] == [14, 6, 0]
        window.fence()
        for target in range(SIZE):
            window.put_notify(100 + window.rank, target, window.rank, "arrived", window.rank, scale=2)
        assert sorted(self.notices.get()) == [2 * (100 + rank) for rank in range(SIZE)]


@scenario
def a_created_window_is_the_array_itself(self):
    received = Future()
    received.send(np.arange(50_000))
    small, large = np.arange(3), np.arange(300_000)
    for array in (small, large, large[1001:9000], received.get()):
        before, alias, address = array.copy(), array[:], array.ctypes.data
        with Window.create(self, array) as window, Window.create(self, array[1:]) as overlapping:
            assert window.local is array and array.ctypes.data == address
            right = neighbours(window)[1]
            assert (window.get(np.empty_like(array), right) == before).all()
            window.fence()
            window.put(-1, right, 0)
            window.fetch_and_op(-2, right, array.size - 1, "replace")
            alias[1] = -3
            window.fence()
            assert overlapping.get(np.empty(1, int), right) == -3
            view = window.view(right) if window.is_near(right) else array
        before[[0, 1, -1]] = -1, -3, -2
        assert (alias == before).all() and (view == before).all()
        self.barrier()


@scenario
def a_dynamic_window(self):
    with Window.dynamic(self, np.int64) as window:
        right = (window.rank + 1) % SIZE
        arrays = [np.zeros(size, np.int64) for size in (4, 70_000)]
        addresses = self.allreduce([window.attach(array) for array in arrays], Reducer.gather).get()[right]
        window.put([1, 2], right, addresses[0] + 2)
        assert window.fetch_and_op(5, right, addresses[1] + 69_999) == 0
        with raises(WindowBoundsError):
            window.put([1, 2], right, addresses[0] + 3)
        window.fence()
        assert arrays[0].tolist() == [0, 0, 1, 2] and arrays[1][-1] == 5
        window.detach(arrays[0])
        window.attach(np.zeros(4, np.int64))
        window.fence()
        for address in (addresses[0], 0, -1, 2**80):
            with raises(WindowBoundsError, match="no array attached"):
                window.put(9, right, address)
        assert window.get(np.empty(1, int), right, addresses[1] + 69_999) == 5
    assert arrays[0].tolist() == [0, 0, 1, 2]


@scenario
def data_may_overlap_its_target(self):
    def check(window, array, base):
        me, expected = window.members[window.rank], array.copy()
        window.put(array[:-1], me, base + 1)
        expected[1:] = expected[:-1].copy()
        window.accumulate(array[:-2], me, base + 2)
        window.flush(me)
        expected[2:] += expected[:-2].copy()
        window.get(array[3:], me, base)
        expected[3:] = expected[:-3].copy()
        if not base:
            window.put(array[:500], me, np.s_[:1000:2])
            expected[:1000:2] = expected[:500].copy()
            window.get(array[:500], me, np.s_[499::-1])
            expected[:500] = expected[499::-1].copy()
        assert (array == expected).all()

    array = np.arange(5000)
    with Window.create(self, array) as window:
        check(window, array, 0)
    with Window.dynamic(self, array.dtype) as window:
        check(window, array, window.attach(array))


@scenario
def views_are_for_neighbours_on_the_host(self):
    hosts = self.allreduce(charm.myHost(), Reducer.gather).get()
    with Window.allocate(self, (SIZE, 2)) as window:
        for target, host in enumerate(hosts):
            assert window.is_near(target) == (host == charm.myHost())
            if window.is_near(target):
                window.view(target)[window.rank] = 1
            else:
                with raises(WindowError, match="another host"):
                    window.view(target)
        local = window.local
    assert local[:, 1].tolist() == [host == charm.myHost() for host in hosts]


@scenario(over=lambda: Group(Member))
def a_busy_target_is_served(self):
    for window in (Window.allocate(self, 2, np.int64), Window.create(self, np.zeros(2, np.int64))):
        last = charm.numPes() - 1
        if window.rank == last:
            window.local[0], deadline = 1, time.monotonic() + PATIENCE
            while window.local[1] < last:
                assert time.monotonic() < deadline
        else:
            while not window.get(np.empty(1, int), last):
                charm.sleep(0.002)
            with window.lock(last):
                window.fetch_and_op(1, last, 1)
        window.free()


@scenario
def post_and_start_order_neighbours(self):
    with Window.allocate(self, 2, np.int64) as window:
        left, right = neighbours(window)
        for turn in range(1, 20):
            window.post([left, right])
            window.start([left, right])
            window.put(turn, left, 1)
            window.put(turn, right, 0)
            window.complete()
            window.wait()
            charm.sleep(0.001 * (turn % SIZE == window.rank))
            assert window.local.tolist() == [turn, turn]
        window.post([left])
        assert not window.test()
        self.barrier()
        window.start([right])
        window.complete()
        deadline = time.monotonic() + PATIENCE
        while not window.test():
            assert time.monotonic() < deadline


@scenario(over=lambda: Group(Member))
def a_plain_method_can_poll_for_completion(self):
    go, last = self.allreduce(Future(), Reducer.gather).get(), charm.numPes() - 1
    with Window.allocate(self, 1, np.int64) as self.window:
        if self.thisIndex == 0:
            self.window.post([last])
            self.thisProxy[0].poll_plainly(go[last], ret=True).get()
            assert self.window.local[0] == 7
        elif self.thisIndex == last:
            go[last].get()
            self.window.start([0])
            self.window.put(7, 0)
            self.window.complete()


@scenario
def locks_exclude(self):
    turns = 600 if charm.numHosts() == 1 else 15
    with Window.allocate(self, 2, np.int64) as window:
        pair = np.zeros(2, np.int64)
        for turn in range(turns):
            target = turn % 2 * (SIZE - 1)
            with window.lock(target):
                window.get(pair, target)
                window.put(pair[0] + 1, target, 0)
                window.flush(target)
                if turn % 5 == window.rank:
                    charm.sleep(0)
                window.put(pair[1] + 1, target, 1)
            with window.lock(target, shared=True) if turn % 3 else window.lock_all():
                first = window.get(pair, target)[0]
                if turn % 7 == window.rank:
                    charm.sleep(0)
                assert window.get(pair, target).tolist() == [first, first]
        window.fence()
        assert window.get(pair, 0)[0] + window.get(pair, SIZE - 1)[0] == SIZE * turns


@scenario
def readers_share_and_do_not_starve_a_writer(self):
    with Window.allocate(self, 1, np.int64) as window:
        for lock in (lambda: window.lock(0, shared=True), window.lock_all):
            with lock():
                self.barrier()
            done = window.get(np.empty(1, int), 0)[0] + 1
            window.fence()
            deadline = time.monotonic() + PATIENCE
            if window.rank == 2:
                charm.sleep(0.02)
                with window.lock(0):
                    window.put(done, 0)
            while window.get(np.empty(1, int), 0) < done:
                assert time.monotonic() < deadline
                with lock():
                    charm.sleep(0.003 + window.rank / 1000)


@scenario
def writers_do_not_starve_lock_all(self):
    """Each writer lets go only when the other holds its lock, or has had ample time to take it."""
    with Window.allocate(self, 2, np.int64) as window:
        deadline, turns, done = time.monotonic() + PATIENCE, 0, 1
        if window.rank == 0:
            while window.fetch_and_op(0, 0, turns) < 4:
                charm.sleep(0.001)
            with window.lock_all():
                window.fetch_and_op(1, 0, done)
        while window.rank in (1, SIZE - 1) and not window.fetch_and_op(0, 0, done):
            assert time.monotonic() < deadline
            with window.lock(window.rank):
                mine, enough = window.fetch_and_op(1, 0, turns) + 1, time.monotonic() + 0.1
                while window.fetch_and_op(0, 0, turns) == mine and time.monotonic() < enough:
                    charm.sleep(0.001)


@scenario
def a_waiting_lock_all_does_not_stop_what_a_writer_waits_for(self):
    with Window.allocate(self, 1, np.int64) as window:
        if window.rank == 0:
            window.lock(0)
        self.barrier()
        if window.rank == 1:
            with window.lock_all():
                assert window.get(np.empty(1, int), 2) == 200
        else:
            for _ in range(50):
                with window.lock(2), window.lock(3):
                    window.accumulate(1, 2)
                    charm.sleep(0)
        if window.rank == 0:
            while window.fetch_and_op(0, 2) < 200:
                charm.sleep(0.001)
            window.unlock(0)


@scenario
def mistakes_raise_and_touch_nothing(self):
    with Window.allocate(self, (2, 3), np.int32) as self.window:
        window, one, two = self.window, np.ones(1, np.int32), np.ones(2, np.int32)
        right = neighbours(window)[1]
        for offset in (6, -1, 2**63 - 1, 2**70, np.s_[2, 0], np.s_[:, 1:4], np.s_[0, 0, 0], np.s_[-3:]):
            for operation in (window.put, window.get, window.accumulate, window.fetch_and_op, window.rget):
                with raises(WindowBoundsError):
                    operation(one, right, offset)
            with raises(WindowBoundsError):
                window.compare_and_swap(1, 0, right, offset)
        for operation in (window.put, window.get, window.accumulate):
            with raises(WindowBoundsError, match=r"2 elements from offset 5 .* has 6"):
                operation(two, right, 5)
        for data in (1.0, 2**31, -(2**70), [1, 2**40], [0.5], np.ones(1), np.int64(1), np.uint32(1), "1", None, 1j):
            for operation in (window.put, window.accumulate, window.fetch_and_op):
                with raises(ArgumentError, match="int32"):
                    operation(data, right)
        for out in (np.ones(1, np.int16), [0], np.broadcast_to(one, 1), np.ma.array(one, mask=True)):
            with raises(ArgumentError):
                window.get(out, right)
        for call in (
            lambda: window.put(two, right, np.s_[0, :]),
            lambda: window.get(two, right, np.s_[0, :]),
            lambda: window.put(1, right, 1.0),
            lambda: window.put(1, right, np.s_[::0]),
            lambda: window.put(1, right, np.s_[::0.5]),
            lambda: window.put(1, right, np.s_[True, 0]),
            lambda: window.put([[1], [2, 3]], right),
            lambda: window.accumulate(1, right, 0, Reducer.gather),
            lambda: window.put_notify(1, right, 0, print),
            lambda: Future().send(window),
        ):
            with raises(ArgumentError):
                call()
        for target in (SIZE, -1, "0"):
            with raises(ChareIndexError):
                window.put(1, target)
        for call in (lambda: window.unlock(right), window.unlock_all, window.complete, window.wait):
            with raises(WindowError):
                call()
        hold = window.lock(right, shared=True)
        with hold:
            for call in (lambda: window.lock(right), window.lock_all, window.free):
                with raises(WindowError, match="holds"):
                    call()
        with raises(WindowError, match="given up"), hold:
            window.put(1, right)
        with raises(NotThreadedError, match="@coro"):
            self.thisProxy[self.thisIndex].lock_plainly(ret=True).get()
        window.fence()
        assert not window.local.any()
    for call in (lambda: window.put(1, 0), window.fence, window.free, window.lock_all, lambda: window.local):
        with raises(WindowError, match="freed"):
            call()


@scenario
def one_members_mistake_is_raised_by_all(self):
    odd = self.thisIndex == (3,)
    with raises(WindowError, match=r"float64 and .* int64"):
        Window.allocate(self, 1, np.int64 if odd else float)
    with raises(ArgumentError, match=r"Member\[3\].*C-contiguous"):
        Window.create(self, np.zeros(8)[:: 1 + odd])
    with raises(WindowError, match="more than this host's memory"):
        Window.allocate(self, 2**50 * odd)
    with raises(ArgumentError, match="object"):
        Window.allocate(self, 1, object)
    with raises(WindowError, match=r"Member\[3\].*dimension"):
        Window.allocate(self, (1,) * (65 if odd else 1))
    mapped = np.memmap(f"mapped{self.thisIndex[0]}", float, "w+", shape=4)
    with raises(WindowError, match="mapped file"):
        Window.create(self, mapped if odd else np.zeros(4))
    pass_round(self)


@scenario(over=lambda: Group(Member))
def a_forked_child_is_harmless(self):
    array = np.zeros(100)
    with Window.allocate(self, 100) as allocated, Window.create(self, array) as created:
        near = [allocated.view(pe) for pe in charm.getHostPes(charm.myHost())]
        reader, writer = os.pipe()
        warnings.filterwarnings("ignore", ".* is multi-threaded")  # as a PE is, between hosts
        if not (child := os.fork()):
            status = 1
            try:
                os.read(reader, 1)
                assert not array.any() and not allocated.local.any()
                for view in (array, *near):
                    view[:] = -1
                with raises(WindowError, match="forked"):
                    created.put(-1, 0)
                status = 0
            finally:
                os._exit(status)
        array[0] = allocated.local[0] = 1
        os.write(writer, b"!")
        assert os.waitpid(child, 0)[1] == 0
        allocated.fence()
        assert array.sum() == allocated.local.sum() == 1


def window_bytes():
    files = [f"/proc/self/fd/{name}" for name in os.listdir("/proc/self/fd")]
    file = next(file for file in files if os.path.exists(file) and "charmlike-windows" in os.readlink(file))
    return os.stat(file).st_blocks * 512


@scenario
def freeing_gives_memory_back(self):
    pass_round(self)
    self.barrier()
    before = window_bytes()
    for make in (lambda: Window.allocate(self, 1 << 18), lambda: Window.create(self, np.ones(1 << 18))):
        with make() as window:
            window.local[:] = 1
            window.put(1, neighbours(window)[1])
            assert window_bytes() > 1 << 21
        self.barrier()
    assert window_bytes() < before + (1 << 20)


def main(args):
    for name in args[1:] or SCENARIOS:
        members = SCENARIOS[name][1]()
        members.play(name, *[members] * members.issec, ret=True).get()
        print(json.dumps({name: None}), flush=True)


if __name__ == "__main__":
    charm.start(main)
