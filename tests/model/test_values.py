"""What arrives is what was sent: any value, on every route, at every size."""

import array
import collections
import enum
import math
import pickle

import numpy as np
import psutil
import pytest
from jobs import needs
from model.common import Worker, last_pe, on_pes, results

from charmlike import ArgumentError, Array, Channel, Chare, Future, Group, Reducer, charm

Point = collections.namedtuple("Point", "x y")
Colour = enum.IntEnum("Colour", "RED GREEN")


class Text(str):
    pass


class Tagged(np.ndarray):
    def __reduce__(self):
        return tag, (np.asarray(self), self.tag)


def tag(values, label):
    tagged = np.array(values).view(Tagged)
    tagged.tag = label
    return tagged


def by_every_route(value):
    """The name of each route, and what came by it. Half of the pair is on this PE, and half on another."""

    def over_a_channel(self, sent):
        channel = Channel(self, self.thisProxy[1 - self.thisIndex[0]])
        channel.send(sent)
        return [channel.recv()]

    pair, future = Array(Worker, 2, args=[value]), Future()
    future.send(value)
    yield "constructor", results(pair, lambda self: self.args)[1][0]
    yield "same PE", pair[0].echo(value, ret=True).get()
    yield "other PE", pair[1].echo(value=value, ret=True).get()
    yield "nested", pair[1].echo({"in": [Point(value, 0)]}, ret=True).get()["in"][0].x
    yield "broadcast", Array(Worker, 4).echo(value, ret=True).get()[2]
    yield "section", pair[1:].echo(value, ret=True).get()[0]
    yield "future", results(pair[1], lambda _: future.get())
    yield "channel", results(pair, over_a_channel, value)[0][0]
    yield "gather", results(pair, lambda self, sent: self.allreduce(sent, Reducer.gather).get(), value)[1][0]
    pair.ckDestroy()


def assert_arrives(sent):
    for route, got in by_every_route(sent):
        assert (route, type(got), got.shape, got.dtype) == (route, type(sent), sent.shape, sent.dtype)
        assert got.flags.writeable and not np.shares_memory(got, sent), route
        assert got.tolist() == sent.tolist(), route
        assert getattr(got, "tag", None) == getattr(sent, "tag", None), route


def read_only(values):
    values.flags.writeable = False
    return values


LAYOUTS = {
    "plain": lambda grid: grid,
    "fortran": np.asfortranarray,
    "strided": lambda grid: grid[::2, :, 1::2],
    "reversed": lambda grid: grid[::-1, :, ::-1],
    "permuted": lambda grid: grid.transpose(1, 2, 0),
    "repeated": lambda grid: np.broadcast_to(grid[:, :1], grid.shape),
    "overlapping": lambda grid: np.lib.stride_tricks.sliding_window_view(grid.ravel(), 3),
    "unaligned": lambda grid: np.frombuffer(b"\0" + grid.tobytes(), grid.dtype, offset=1),
    "read-only": read_only,
    "no dimensions": lambda grid: grid[1, 1, 1, ...],
    "empty": lambda grid: grid[:, :0],
}
SUBCLASSES = {
    "masked": lambda values: np.ma.masked_greater(values, 5),
    "records": lambda values: np.rec.fromarrays([values, -values], names="up,down"),
    "own": lambda values: tag(values, "label"),
    "read-only masked": lambda values: np.ma.masked_greater(read_only(values), 5),
    "read-only records": lambda values: read_only(np.rec.fromarrays([values], names="up")),
}
DTYPES = [
    *["?", "i1", "u2", ">i4", "u8", "f2", "f4", ">f8", "g", "c8", "G", "S5", "U3", ">U3", "M8[ns]", "m8[D]", "O", "T"],
    [("a", "u1"), ("b", ">f8", ())],
    np.dtype([("a", "u1"), ("b", "f8")], align=True),
    [("a", "O"), ("b", "i4")],
]
SIZES = [2, 3000]  # inside a message, and in a block of its own


@on_pes(2)
@pytest.mark.parametrize("size", [2, 100])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_array_layouts(pes, layout, size):
    assert_arrives(LAYOUTS[layout](np.arange(size * 12.0).reshape(size, 3, 4)))


@on_pes(2)
@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_array_dtypes(pes, dtype):
    for size in SIZES:
        values = (np.arange(size * 2) % 100).astype(dtype)
        assert_arrives(values)
        assert_arrives(read_only(values)[::-2])


@on_pes(2)
@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("kind", SUBCLASSES)
def test_array_subclasses(pes, kind, size):
    assert_arrives(SUBCLASSES[kind](np.arange(size * 4.0)))


@on_pes(2)
def test_other_values_keep_their_type(pes):
    values = [None, True, 0, -(2**63), 2**64, -0.0, math.nan, 2j, "\ud800é\0", "x" * 70_000, b"", bytearray(b"a")]
    values += [(), [[], {}], {1: {2.0}}, range(2), ..., Point(1, 2), Colour.RED, Text("t"), int, math.sqrt]
    values += [array.array("h", [1]), collections.OrderedDict(a=1), np.float32(1), np.True_, np.datetime64(1, "D")]
    for value in values:
        for route, got in by_every_route(value):
            assert (route, type(got), ascii(got)) == (route, type(value), ascii(value))


@on_pes(2)
def test_buffers_of_sizes_around_each_power_of_two(pes):
    worker, noise = Chare(Worker, onPE=1), np.random.default_rng(0).bytes(2**21 + 1)
    for size in {*range(200), *(2**power + step for power in range(8, 22) for step in (-64, -1, 0, 1))}:
        data = noise[:size]
        got = worker.echo((data, bytearray(data), data.decode("latin-1"), np.frombuffer(data, "u1")), ret=True).get()
        assert got[0] == got[1] == got[2].encode("latin-1") == got[3].tobytes() == data


@on_pes(2)
def test_shared_and_circular_references_survive(pes):
    row, loop = np.zeros(5000), []
    loop.append(loop)
    for route, got in by_every_route([row, row, {"row": row}, loop]):
        assert got[0] is got[1] is got[2]["row"] and got[3][0] is got[3], route


def test_the_keys_of_a_large_dict_are_found_on_a_pe_that_may_hash_differently(pes):
    table = {f"key {number}": number for number in range(1000)}
    sums = results(Group(Worker), lambda _, got: sum(got[f"key {number}"] for number in range(1000)), table)
    assert sums == [499_500] * pes


@on_pes(2)
def test_hundreds_of_arrays_in_one_call(pes):
    sent = [np.full(400 * (number % 2) + 1, number) for number in range(500)]
    got = results(Chare(Worker, onPE=1), lambda _, *arrays: arrays, *sent)
    assert pickle.dumps([row.tolist() for row in got]) == pickle.dumps([row.tolist() for row in sent])


@pytest.mark.parametrize("make", [lambda: [0], lambda: bytearray(1), lambda: np.zeros(1), lambda: np.zeros(100_000)])
def test_every_recipient_has_a_private_copy_from_the_time_of_the_call(pes, make):
    keepers, value = Array(Worker, 2 * pes), make()
    keepers.note(value)
    keepers[:].note((value,))
    for index in (0, 2 * last_pe()):
        keepers[index].note(value)
    value[0] = 50

    def bump(self):
        rows = [row[0] if isinstance(row, tuple) else row for row in self.log]
        for row in rows:
            row[0] += 1
        self.allreduce().get()
        return {int(row[0]) for row in rows}

    assert results(keepers, bump) == [{1}] * 2 * pes and value[0] == 50


def test_a_result_is_captured_when_its_method_returns(pes):
    def grow(_):
        shared = charm.thisProxy.ckLocalBranch().__dict__.setdefault("grown", [])
        shared.append(0)
        return shared

    assert results(Array(Worker, 2 * pes), grow) == [[0], [0, 0]] * pes


def send_a_huge_array():
    huge = np.zeros(2**31 + 2**20, "u1")
    huge[[0, 2**31 - 1, 2**31, -1]] = 1, 2, 3, 4
    return results(Chare(Worker, onPE=1), lambda _, got: (got.size, got[got.size - 2**20 - 1 :].sum(), got[0]), huge)


def test_an_array_of_more_than_2_gib(jobs):
    needs(psutil.virtual_memory().available > 6 * 2**30, "6 GiB of free memory")
    assert jobs.call(send_a_huge_array) == (2**31 + 2**20, 9, 1)


@on_pes(2)
def test_nesting_too_deep_to_pickle_is_refused(pes):
    nested = []
    for _ in range(200_000):
        nested = [nested]
    with pytest.raises(ArgumentError, match="recursion"):
        Chare(Worker).echo(nested)


def test_pickling_may_itself_send(pes):
    class Chatty:
        def __reduce__(self):
            worker.note("packing", np.zeros(1000).sum())
            return worker.note, ("unpacking",)

    worker = Chare(Worker, onPE=last_pe())
    assert worker.echo([np.ones(1000), Chatty()], ret=True).get()[0].sum() == 1000
    assert worker.notes(ret=True).get() == ["packing", 0, "unpacking"]
