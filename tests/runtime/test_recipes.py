"""Objects with pickling hooks arrive as pickle would bring them, though the codec follows the hooks itself."""

import array
import ctypes
import functools
import gc
import math
import operator
import os
import pickle
import re
import sys
import types
import uuid
from collections import Counter, defaultdict, namedtuple

import numpy as np
import pytest

from charmlike import ArgumentError
from charmlike.launch.linux import anonymous_file
from charmlike.runtime.codec import pickling
from charmlike.runtime.codec.codec import Codec
from charmlike.runtime.transport.heap import Heap


class Record:
    def __init__(self, *args, **attributes):
        vars(self).update(attributes, args=args)

    @classmethod
    def make(cls, *args):
        return cls("made", *args)


class Reducing(Record):
    """Says what it is told to, and is a plain record once it has arrived."""

    def __reduce__(self):
        return self.args[0]()


class Log(Record):
    """Notes what is done to it, in order."""

    def append(self, item):
        self.args += (("append", item),)

    def __setitem__(self, key, item):
        self.args += (("set", key, item),)

    def __setstate__(self, state):
        self.args += (("state", state),)

    def __reduce__(self):
        return Record, self.args


class Mixed:
    __slots__ = ("__dict__", "slot")

    def __init__(self):
        self.slot, self.attribute = [1], [2]


class Keyworded:
    def __new__(cls, *, size):
        made = super().__new__(cls)
        made.made_with = size
        return made

    def __getnewargs_ex__(self):
        return (), {"size": 7}

    def __getstate__(self):
        return None


class Shifted(namedtuple("Shifted", "x y")):
    __slots__ = ()

    def __new__(cls, x, y):
        return super().__new__(cls, x + 1, y)


class Metres(float):
    pass


class Settings(dict):
    def __setitem__(self, key, item):
        super().__setitem__(key, item + 1)


class Wrapper(Record):
    """Before it has its state, looking for a missing attribute never ends."""

    def __getattr__(self, name):
        return getattr(self.inner, name)

    def __setstate__(self, state):
        vars(self).update(state)

    def __reduce__(self):
        return Wrapper, (), vars(self), iter([])


def set_by_hand(record, state):
    record.by_hand = state


def reducing(*parts):
    return Reducing(lambda: tuple(iter(part) if isinstance(part, list) else part for part in parts))


@pytest.fixture
def through():
    with os.fdopen(anonymous_file("heap"), "rb") as file:
        codec = Codec(Heap(file.fileno(), 1 << 30, 1, 0))
    return lambda value: codec.capture([value])[0]


def look(value):
    """After one more trip, so that both sides share their text alike."""
    return pickle.dumps(pickle.loads(pickle.dumps(value)))


FOLLOWED = {
    "arguments": reducing(Record, (1, [2])),
    "class method": reducing(Record.make, (1,)),
    "attributes": reducing(Record, (), {"colour": "red", 3: 4}),
    "order": reducing(Log, (), "last", [1, 2], [([], 3), ([], 4)]),
    "false state": reducing(Log, (), 0),
    "no items": reducing(Record, (), None, [], []),
    "wrapper": Wrapper(inner=[]),
    "slots and dict": Mixed(),
    "keywords for __new__": Keyworded(size=1),
    "named tuple with __new__": Shifted(1, [2]),
    "counter": Counter(none=0, owed=-2, half=0.5),
    "no factory": defaultdict(None, a=[1]),
    "float": Metres(2.5),
    "dict": Settings(width=1),
    "namespace": types.SimpleNamespace(a=1, b=[2]),
    "array": array.array("d", range(500)),
    "partial": functools.partial(math.pow, 2),
    "itemgetter": operator.itemgetter(1, 2),
    "pattern": re.compile("a+", re.IGNORECASE),
    "uuid": uuid.UUID(int=5),
    "index": (slice(1, 2), ...),
    "dtype": np.dtype([("x", "f8"), ("id", ">i4", 2)]),
    "time": np.datetime64("2020-02-29"),
    "objects": np.array([1, "two", [3]], object),
    "masked": np.ma.array(np.arange(900.0), mask=np.arange(900) % 2),
    "generator": np.random.default_rng(1),
    "function": np.sum,
    "exception": KeyError("missing", 3),
}


@pytest.mark.parametrize("name", FOLLOWED)
def test_hooks_are_followed_without_pickle(through, monkeypatch, name):
    expected = pickle.loads(pickle.dumps(FOLLOWED[name], 5))
    monkeypatch.delattr(pickling, "Pickler")
    got = through(FOLLOWED[name])
    assert type(got) is type(expected)
    assert look(got) == look(expected)


@pytest.mark.parametrize("code", [*np.typecodes["All"], ">f8", "U3", "M8[s]", "T"])
def test_dtypes_arrive_equal(through, code):
    dtypes = [np.zeros(1, code).dtype, np.dtype(code), np.dtype("f8", metadata={"unit": "m"})]
    assert [(got, got.metadata) for got in through([np.ones(1), *dtypes])[1:]] == [
        (one, one.metadata) for one in dtypes
    ]


@pytest.mark.parametrize("rest", [None, type(None)], ids=["alone", "beside a pickle"])
@pytest.mark.parametrize("order", [1, -1])
def test_arrays_that_share_a_dtype_still_do(through, order, rest):
    dtype = np.dtype([("x", "f8"), ("id", "i4")], metadata={"unit": "m"})
    sent = [dtype, *(np.full(size, size, dtype) for size in range(1, 400, 9))]
    got_dtype, *got = through([*sent[::order], rest])[:-1][::order]
    assert [array.tolist() for array in got] == [array.tolist() for array in sent[1:]]
    assert (got_dtype, got[0].dtype.metadata) == (dtype, {"unit": "m"})
    assert all(array.dtype is got[0].dtype for array in got)


@pytest.mark.parametrize("value", [math.sin, np.add, np.sum, ..., NotImplemented, type(None)])
def test_globals_arrive_as_themselves(through, value):
    assert through(value) is value


def test_what_only_pickle_can_follow_is_left_to_it(through):
    assert through(reducing(Record, (), 5, None, None, set_by_hand)).by_hand == 5
    assert through(reducing(bytes, (pickle.PickleBuffer(b"data"),))) == b"data"
    assert through(reducing(Record, (lambda: 6,))).args[0]() == 6


@pytest.mark.parametrize(
    "hook",
    [
        lambda: 1 / 0,
        lambda: None,
        lambda: "nowhere",
        lambda: (Record,),
        lambda: (5, ()),
        lambda: (Record, [1]),
        lambda: (pickle.copyreg.__newobj__, ()),
        lambda: (pickle.copyreg.__newobj__, (Log,)),
        lambda: (Record, (), None, None, iter([(1, 2, 3)])),
        lambda: (Record, (), None, [1]),
        lambda: (dict, (), None, None, {"ab": 1}),
        lambda: (dict, (), None, None, iter(["ab"])),
    ],
)
def test_a_faulty_hook_is_refused_at_the_sender(through, hook):
    with pytest.raises(ArgumentError, match="cannot send"):
        through(Reducing(hook))
    assert through([1]) == [1]


@pytest.mark.parametrize("order", [1, -1])
def test_a_part_of_another_object_that_a_hook_gives_stays_shared(through, order):
    owner = Record(rows=[[1], [2]])
    got, borrower = through([owner, Reducing(lambda: (Record, (owner.rows[1],)))][::order])[::order]
    assert borrower.args[0] is got.rows[1]


def test_a_hook_may_change_the_container_that_is_being_written(through):
    items = [[number] for number in range(50)]
    items.insert(25, Reducing(lambda: items.clear() or (int, ())))
    assert through(items) == []


class Draining(Record):
    """Its hook can be called only once."""

    def __getstate__(self):
        return {"got": list(self.source), "parent": self.parent}


@pytest.mark.parametrize("reason", ["cycle", "exception", "lambda"])
@pytest.mark.parametrize("before", [0, 40])
def test_pickle_goes_on_from_what_the_hooks_have_given(through, reason, before):
    parent = [[] for _ in range(before)]
    parent.append(Draining(source=iter("abc"), parent=parent if reason == "cycle" else None))
    parent.append(reducing(Log, (), "last", [1, 2], [(3, 4)]))
    parent += [[] for _ in range(40)]
    parent.append({"cycle": None, "exception": KeyError([1]), "lambda": lambda: 0}[reason])
    got = through(parent)
    assert got[before].got == ["a", "b", "c"]
    assert got[before].parent is (got if reason == "cycle" else None)
    assert got[before + 1].args == (("append", 1), ("append", 2), ("set", 3, 4), ("state", "last"))


class Bag(frozenset):
    pass


def test_an_object_may_be_reached_from_its_own_arguments(through):
    member = Record()
    member.bag = Bag([member])
    got = through(member.bag)
    assert [one.bag is got for one in got] == [True]


def test_no_item_is_lost_when_a_hook_makes_the_container_grow(through):
    items = [1, Reducing(lambda: items.append(5) or (int, ()))]
    assert through(items) == [1, 0, 5]

    def refill():
        del table["old"]
        table.update(dict.fromkeys(range(20)))
        return int, ()

    table = {"old": 1, "hook": Reducing(refill), "next": 2, "last": 3}
    assert through(table) == {"hook": 0, "next": 2, "last": 3, **dict.fromkeys(range(20))}


class Watcher(Record):
    last_seen = None

    def __del__(self):
        Watcher.last_seen = list(self.holder)[1:]


@pytest.mark.parametrize("kind", [list, tuple])
def test_a_failed_read_leaves_no_holes_for_a_finalizer_to_find(through, kind):
    watcher = Watcher()
    watcher.holder = kind([watcher, reducing(int, ("no number",)), 3])
    gc.collect()
    with pytest.raises(ValueError, match="no number"):
        through(watcher.holder)
    gc.collect()
    assert Watcher.last_seen == [None, None]


@pytest.mark.parametrize("value", [(ctypes.c_int * 3)(), sys.version_info])
def test_a_compiled_class_without_a_name_is_refused_at_the_sender(through, value):
    with pytest.raises(ArgumentError, match="cannot send"):
        through(value)


class CodedError(Exception):
    def __setstate__(self, state):
        self.code = state["code"]


def test_an_exception_without_attributes_is_given_no_state(through):
    assert through(CodedError("why")).args == ("why",)


def test_long_arguments_that_many_objects_give_travel_once(through):
    args = tuple(range(1000))
    first, second = through([reducing(KeyError, args), reducing(KeyError, args)])
    assert first.args == args and first.args is second.args
