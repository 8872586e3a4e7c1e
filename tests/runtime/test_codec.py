"""What arrives is what pickle would give."""

import copy
import copyreg
import dataclasses
import enum
import gc
import os
import pickle
import random
import sys
import threading
from collections import Counter, OrderedDict, defaultdict, deque
from datetime import UTC
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as npst

from charmlike import ArgumentError
from charmlike.launch.linux import anonymous_file
from charmlike.runtime.codec.codec import Codec
from charmlike.runtime.table import IdTable
from charmlike.runtime.transport.heap import Heap


@dataclasses.dataclass
class Box:
    inside: object


class Pair(NamedTuple):
    left: object
    right: object


@dataclasses.dataclass(slots=True)
class Slotted:
    inside: object


@dataclasses.dataclass(slots=True, frozen=True)
class Frozen:
    inside: object


class Cached(Box):
    def __getstate__(self):
        return [self.inside]

    def __setstate__(self, state):
        [self.inside] = state


class Remade(Box):
    def __reduce__(self):
        return Remade, (self.inside,)


class Row(list):
    pass


class Table(dict):
    pass


class Hidden(Slotted):
    __slots__ = ("__private", "__weakref__", "unset")


class Doubling:
    __slots__ = ("value",)

    def __setattr__(self, name, value):
        object.__setattr__(self, name, 2 * value)


class Colour(enum.Enum):
    RED = 1
    MIXED = (1, 2)


class Mode(enum.IntFlag):
    READ = 1
    WRITE = 2


class Node:
    """Hashed by identity, so it can be in a set that it holds."""


@pytest.fixture(scope="module")
def codec():
    with os.fdopen(anonymous_file("heap"), "rb") as file:
        return Codec(Heap(file.fileno(), 1 << 30, 1, 0))


def through(codec, value):
    return codec.capture([value])[0]  # a list is never passed on as it is


def portrait(value, seen):
    """Equal for two values exactly when their types, contents and sharing of mutable parts are."""
    if isinstance(value, list | dict | set | bytearray | np.ndarray | Box | Slotted | deque):
        if id(value) in seen:
            return "again", seen[id(value)][0]
        seen[id(value)] = len(seen), value
    if isinstance(value, np.ndarray):
        fields = [value[name] for name in value.dtype.names or ()] or [value]  # padding is not part of the value
        return type(value), value.dtype, value.shape, [repr(field.tolist()) for field in fields]
    if isinstance(value, list | tuple | deque):
        return type(value), getattr(value, "maxlen", None), [portrait(item, seen) for item in value]
    if isinstance(value, dict):
        pairs = [(portrait(key, seen), portrait(item, seen)) for key, item in value.items()]
        return type(value), getattr(value, "default_factory", None), pairs
    if isinstance(value, set | frozenset):
        return type(value), sorted(map(repr, value))
    if isinstance(value, Box | Slotted | Frozen):
        return type(value), portrait(value.inside, seen)
    return type(value), repr(value)


@st.composite
def arrays(draw):
    dtype = draw(npst.scalar_dtypes() | npst.byte_string_dtypes() | npst.array_dtypes(max_size=2))
    array = draw(npst.arrays(dtype, npst.array_shapes(min_dims=0, min_side=0, max_side=4)))
    if draw(st.booleans()):
        array = np.repeat(array[None], 300, axis=0)
    view = draw(st.sampled_from([lambda a: a, lambda a: a.T, lambda a: np.flip(a)[...], lambda a: a[None][:, ::2]]))
    return view(array) if array.ndim else array


hashables = st.one_of(
    st.none(),
    st.booleans(),
    st.integers(),
    st.integers(-(2**63) - 2, 2**63 + 2),
    st.floats(),
    st.complex_numbers(),
    st.text(st.characters(exclude_categories=())),
    st.text("ab", min_size=20, max_size=300),
    st.binary(max_size=300),
    st.sampled_from([*Colour, Mode.READ | Mode.WRITE, range(3, 90, 2), Path("/a/b")]),
    st.dates() | st.datetimes(timezones=st.sampled_from([None, UTC])) | st.times() | st.timedeltas(),
    st.fractions() | st.decimals(allow_nan=False),
)
leaves = st.one_of(
    hashables,
    st.binary().map(bytearray),
    arrays(),
    npst.scalar_dtypes().flatmap(npst.from_dtype),
    st.sets(hashables, max_size=3),
    st.frozensets(hashables, max_size=3),
)
values = st.recursive(
    leaves,
    lambda inner: st.one_of(
        st.lists(inner, max_size=4),
        st.lists(inner, max_size=4).map(tuple),
        st.dictionaries(hashables, inner, max_size=3),
        inner.map(Box),
        inner.map(lambda item: Pair(item, [item])),
        inner.map(Slotted),
        inner.map(Frozen),
        inner.map(Cached),
        inner.map(Remade),
        st.lists(inner, max_size=3).map(lambda items: deque(items, 5)),
        st.dictionaries(hashables, inner, max_size=3).flatmap(
            lambda table: st.sampled_from([OrderedDict(table), defaultdict(list, table), Counter(table)])
        ),
        inner.map(lambda item: [item, type(None)]),  # which sends it all through pickle
        inner.map(lambda item: [item, (item,), {"again": item}]),
    ),
    max_leaves=12,
)


@settings(max_examples=600, derandomize=True, deadline=None, database=None)
@given(values)
def test_any_value_arrives_as_it_was(codec, value):
    assert portrait(through(codec, value), {}) == portrait(value, {})


@pytest.mark.parametrize("seed", range(20))
def test_long_containers_of_mixed_items_arrive_as_they_were(codec, seed):
    dice = random.Random(seed)
    makers = [
        lambda: dice.random(),
        lambda: dice.choice([-1, 1]) * (2 ** dice.randrange(63) - dice.randrange(2)),
        lambda: "".join(dice.choices("ab", k=dice.randrange(55))),
        lambda: "é" * dice.randrange(9),
        lambda: (dice.random() < 0.5, None),
    ]
    makers = dice.sample(makers, dice.randint(1, len(makers)))
    items = [dice.choice(makers)() for _ in range(dice.choice([255, 256, 3000]))]
    value = [items, tuple(items), table := dict(zip(items, reversed(items), strict=True))]
    got = through(codec, value)
    assert portrait(got, {}) == portrait(value, {})
    assert all(key in got[2] for key in table)


def test_an_int_too_wide_for_a_word_can_be_anywhere(codec):
    for value in ([1, 2**64, 3], {1: 2**63}, {-(2**63) - 1: 1}, {f"{n}": 2 ** (n // 4) for n in range(300)}):
        assert through(codec, value) == value


def test_words_that_differ_in_one_character_are_not_confused(codec):
    words = ["a" * size for size in range(27)]
    words += [f"{word[:at]}b{word[at + 1 :]}" for word in words for at in range(len(word))]
    assert through(codec, words + words[::-1]) == words + words[::-1]


def test_the_names_of_attributes_arrive_interned(codec):
    node = Node()
    node.__dict__ = {"".join(["x", "y" * size]): size for size in (1, 9, 30)}  # not keys that the class shares
    through(codec, list(vars(node)))
    assert all(name is sys.intern("".join(name)) for name in vars(through(codec, node)))


@pytest.mark.parametrize("setting", [gc.enable, gc.disable])
def test_reading_a_long_message_leaves_the_collector_as_it_was(codec, setting):
    setting()
    try:
        through(codec, [[number] for number in range(10_000)])
        assert gc.isenabled() == (setting is gc.enable)
    finally:
        gc.enable()


def test_cycles_and_many_shared_objects_match_pickle(codec):
    ring = ([], {})
    ring[0].append(ring)
    ring[1]["self"] = ring[1]
    rows = [[number] for number in range(100)]
    for value in (ring, [rows, rows[::-1]], [ring, Box(ring), rows[3], Box(rows)]):
        assert portrait(through(codec, value), {}) == portrait(pickle.loads(pickle.dumps(value)), {})


def test_cycles_through_records_arrive_whole(codec):
    node = Node()
    node.peers = {node}
    got = through(codec, node)
    assert got.peers == {got}

    key = (node := Node(),)
    node.table = {key: 1}
    got = through(codec, key)
    assert got[0].table == {got: 1}

    pair = Pair([], 2)
    pair.left.append(pair)
    got = through(codec, pair)
    assert type(got) is Pair and got.left[0] is got


@pytest.mark.parametrize("seed", range(600))
def test_any_graph_of_containers_arrives_as_it_was(codec, seed):
    dice = random.Random(seed)
    empty = [list, dict, deque, OrderedDict, lambda: defaultdict(int), lambda: Box(0), lambda: Slotted(0)]
    empty += [lambda: Cached(0), Row, Table] * (seed % 2)
    mutable = [dice.choice(empty)() for _ in range(dice.randint(1, 4))]
    nodes = list(mutable)
    for _ in range(dice.randint(0, 3)):
        nodes.append(dice.choice([lambda item: (item,), lambda item: Pair(item, 1), Frozen])(dice.choice(nodes)))
    for number in range(dice.randint(1, 6)):
        holder, item = dice.choice(mutable), dice.choice(nodes)
        if isinstance(holder, dict):
            holder[number] = item
        elif isinstance(holder, list | deque):
            holder.append(item)
        else:
            holder.inside = item
    root = dice.choice(nodes)
    del mutable, nodes, holder, item  # the writer looks at counts of references
    assert portrait(through(codec, root), {}) == portrait(root, {})


def test_slots_and_standard_classes_keep_what_pickle_keeps(codec):
    hidden, doubling, ordered, tagged = Hidden([1]), Doubling(), OrderedDict(a=1, b=2), OrderedDict()
    hidden._Hidden__private = hidden.inside
    doubling.value = 1
    ordered.move_to_end("a")
    tagged.tag = 7
    got = through(codec, hidden)
    assert got._Hidden__private is got.inside and not hasattr(got, "unset")
    assert through(codec, doubling).value == pickle.loads(pickle.dumps(doubling)).value
    assert list(through(codec, ordered)) == ["b", "a"] and through(codec, tagged).tag == 7
    assert through(codec, Colour.MIXED) is Colour.MIXED
    assert through(codec, defaultdict(lambda: 5))["missing"] == 5


@pytest.mark.parametrize("count", [254, 255, 256, 3000])
def test_an_instance_may_have_many_attributes(codec, count):
    node = Node()
    node.__dict__ = {"é" * (number % 2) + "x" * (number % 60) + str(number): [number] for number in range(count)}
    got, after = through(codec, (node, "after"))
    assert (list(vars(got).items()), after) == (list(vars(node).items()), "after")
    assert all(name is sys.intern("".join(name)) for name in vars(got) if name.isdigit())


def reduce_to_text(_):
    return str, ("reduced",)


@pytest.mark.parametrize("make", [Box, Slotted, Hidden, lambda inside: Pair(inside, 0)])
@pytest.mark.parametrize("change", ["copyreg", "__reduce__", "__reduce_ex__"])
def test_a_way_to_pickle_counts_from_when_it_is_given_until_it_is_taken_away(codec, monkeypatch, make, change):
    value = make(1)
    assert through(codec, value) == value
    if change == "copyreg":
        monkeypatch.setitem(copyreg.dispatch_table, type(value), reduce_to_text)
    else:
        monkeypatch.setattr(type(value), change, lambda *_: reduce_to_text(_), raising=False)
    assert through(codec, value) == "reduced"
    monkeypatch.undo()
    assert through(codec, value) == value


def test_a_change_to_a_base_class_counts_too(codec, monkeypatch):
    assert through(codec, Hidden(1)).inside == 1
    monkeypatch.setattr(Slotted, "__getstate__", lambda _: (None, {"inside": 2}), raising=False)
    assert through(codec, Hidden(1)).inside == 2


def test_an_instance_and_its_own_dict_share_their_values(codec):
    box = Box([1])
    got, attributes = through(codec, (box, vars(box)))
    assert got.inside is attributes["inside"]


def test_shared_immutables_are_not_multiplied(codec):
    value = ("leaf" * 100,)
    for _ in range(40):
        value = (value, value)
    got = through(codec, value)
    assert got[0] is got[1]


def test_nesting_is_limited_only_by_pickle(codec):
    def nested(depth):
        value = []
        for _ in range(depth):
            value = [value]
        return value

    assert through(codec, nested(200)) == nested(200)
    with pytest.raises(ArgumentError, match="recursion"):
        through(codec, nested(200_000))


@pytest.mark.parametrize("size", [3, 100_000])
@pytest.mark.parametrize("wrap", [lambda array: Box(array), lambda array: [array]])
def test_arrays_arrive_writable_and_owning_their_data(codec, size, wrap):
    original = np.asfortranarray(np.arange(2.0 * size).reshape(2, size))
    original.flags.writeable = False
    got = through(codec, wrap(original))
    got = got.inside if isinstance(got, Box) else got.pop()
    assert got.flags.writeable and got.flags.owndata and got.flags.f_contiguous
    assert np.array_equal(got, original) and np.array_equal(copy.deepcopy(got), original)
    got.resize(4 * size, refcheck=False)
    assert np.array_equal(got[: 2 * size], original.ravel("F"))


def test_closures_and_local_classes_travel_by_value(codec):
    offset = 3

    class Local:
        def add(self, number):
            return number + offset

    function, instance = through(codec, (lambda number: number * offset, Local()))
    assert (function(2), instance.add(2)) == (6, 5)


def test_what_cannot_be_sent_is_named_and_the_codec_goes_on(codec):
    with pytest.raises(ArgumentError, match="lock"):
        through(codec, [np.zeros(10_000), threading.Lock()])
    assert through(codec, [1, "two"]) == [1, "two"]


@settings(max_examples=100, derandomize=True, deadline=None, database=None)
@given(st.lists(st.tuples(st.booleans(), st.integers(0, 60).map(lambda key: key * 2**57 + key % 3)), max_size=300))
def test_the_id_table_behaves_like_a_dict(operations):
    table, model = IdTable(), {}
    for number, (adds, key) in enumerate(operations):
        if adds:
            table[key] = model[key] = number
        else:
            del table[key]
            model.pop(key, None)
        assert all(table[known] == value for known, value in model.items())
    assert dict(table.items()) == model
