"""Chare classes, and making groups, arrays and single chares of them."""

import dataclasses
import functools
from collections import Counter
from itertools import product

import numpy as np
import pytest
from model.common import Worker, last_pe, on_pes, results

from charmlike import (
    ArgumentError,
    Array,
    ArrayMap,
    Chare,
    ChareIndexError,
    CharmlikeError,
    Future,
    Group,
    Reducer,
    UnknownMethodError,
    charm,
    coro,
    register,
)

ORDINARY_NAMES = "start run send recv next done close register init compile index id data get name slot section"


class Early(Chare):
    def __init__(self):
        super().__init__()
        self.known = self.thisIndex, self.thisProxy

    def _known(self):
        return self.known


class Bare(Chare):
    def one(self):
        return 1


class Parent(Chare):
    def __init__(self, needed):
        self.trail = [*getattr(self, "trail", ()), needed]

    def inherited(self):
        return self.trail


class Child(Parent):
    def __init__(self):
        super().__init__("once")


class Slow(Chare):
    @coro
    def __init__(self, gate):
        self.finished = False
        gate.get()
        self.finished = True

    def is_finished(self):
        return self.finished


class Eager(Worker):
    def __init__(self, total):
        self.reduce(total, self.thisIndex, Reducer.gather)


class Stripes(ArrayMap):
    def __init__(self, offset):
        self.offset = offset

    def procNum(self, index):
        return (sum(index) + self.offset) % charm.numPes()


def test_identity_is_set_before_the_constructor(pes):
    group, array, single = Group(Early), Array(Early, 3), Chare(Early, onPE=last_pe())
    assert group._known(ret=True).get() == [(pe, group) for pe in range(pes)]
    assert array._known(ret=True).get() == [((i,), array) for i in range(3)]
    index, proxy = single._known(ret=True).get()
    assert index == (0,) and proxy == single == proxy[index]


def test_the_constructor_is_optional(pes):
    assert Array(Bare, 3).one(ret=True).get() == [1, 1, 1]


def test_a_parents_constructor_runs_only_when_called(pes):
    assert Chare(Child).inherited(ret=True).get() == ["once"]


@on_pes(2)
@pytest.mark.parametrize("name", ["wait", "contribute", "reduce", "allreduce", "migrated"])
def test_local_methods_are_not_remote(pes, name):
    with pytest.raises(UnknownMethodError, match=name):
        getattr(Chare(Bare), name)


@pytest.mark.parametrize("name", ["wait", "contribute", "reduce", "allreduce", "AtSync", "migrate", "setMigratable"])
def test_reserved_names_cannot_be_redefined(name):
    with pytest.raises(CharmlikeError, match=f"redefines {name}"):
        register(type("Rebel", (Chare,), {name: lambda self: None}))


def test_register_checks_a_class_and_returns_it():
    assert register(Bare) is Bare
    with pytest.raises(CharmlikeError, match="not a chare class"):
        register(dict)
    with pytest.raises(CharmlikeError, match="parameter named ret"):
        register(type("Rebel", (Chare,), {"method": lambda self, ret: None}))


def test_ordinary_names_are_the_users(pes):
    names = ORDINARY_NAMES.split()
    assert not [name for name in names if hasattr(Chare, name)]
    greedy = Array(type("Greedy", (Chare,), {name: lambda self, name=name: name for name in names}), 2)
    for proxy in (greedy[1], greedy[1:]):
        assert [np.ravel(getattr(proxy, name)(ret=True).get())[0] for name in names] == names


def logged(method):
    @functools.wraps(method)
    def wrapper(*args, **keywords):
        return "wrapped", method(*args, **keywords)

    return wrapper


class Mixin:
    def mixed_in(self):
        return "mixed"


@dataclasses.dataclass
class Varied(Mixin, Chare):
    size: int

    @staticmethod
    def static(value):
        return value

    @classmethod
    def named(cls):
        return cls.__name__

    @logged
    @coro
    def decorated(self, value=1):
        charm.sleep(0)
        return value

    def __len__(self):
        return 0

    def sized(self):
        return self.size


def test_python_ways_of_writing_a_class(pes):
    varied = Chare(Varied, args=[4], onPE=last_pe())
    assert varied.static(3, ret=True).get() == 3
    assert varied.named(ret=True).get() == "Varied"
    assert varied.decorated(value=2, ret=True).get() == ("wrapped", 2)
    assert varied.mixed_in(ret=True).get() == "mixed"
    assert varied.sized(ret=True).get() == 4


def test_local_classes_of_one_name_are_distinct(pes):
    def define(answer):
        class Twin(Chare):
            def answer(self):
                return answer

        return Twin

    twins = [Group(define(answer)) for answer in "ab"]
    assert [twin.answer(ret=True).get() for twin in twins] == [["a"] * pes, ["b"] * pes]


def test_each_member_gets_its_own_arguments(pes):
    shared = []
    array = Array(Worker, 2 * pes, args=(shared,))
    shared.append("later")
    assert results(array, lambda self: self.args[0].append(1) or len(self.args[0])) == [1] * 2 * pes


@pytest.mark.parametrize("dims", [1, 7, (5,), [2, 3], np.array([3, 1, 2]), np.int64(4), (1, 2, 1, 2, 1, 2), 0])
def test_an_array_fills_its_box_in_blocks(pes, dims):
    array = Array(Worker, dims)
    indexes = list(product(*map(range, np.atleast_1d(dims))))
    assert array.index(ret=True).get() == indexes
    each, extra = divmod(len(indexes), pes)
    assert array.pe(ret=True).get() == [pe for pe in range(pes) for _ in range(each + (pe < extra))]


@on_pes(2)
def test_coordinates_are_not_limited_to_16_bits(pes):
    assert Array(Early, (1, 1, 1, 70_000))[0, 0, 0, 69_999]._known(ret=True).get()[0] == (0, 0, 0, 69_999)


@on_pes(2)
@pytest.mark.parametrize(
    ("create", "words"),
    [
        (lambda: Array(Bare), "needs dims"),
        (lambda: Array(Bare, (2, 2), ndims=1), "disagree"),
        (lambda: Array(Bare, (1,) * 7), "1 to 6 dimensions"),
        (lambda: Array(Bare, -1), "dims cannot be"),
        (lambda: Array(Bare, 2.5), "integer"),
        (lambda: Array(Bare, 2, map=Stripes), "map must be"),
        (lambda: Array(Bare, 2).ckInsert(2), "ckInsert"),
        (lambda: Chare(Bare, onPE=2), "no PE 2"),
        (lambda: Chare(Bare, args=[1]), "at most 0"),
        (lambda: Chare(Parent), "needs a value for 'needed'"),
        (lambda: Chare(Parent, args="ab"), "list or tuple"),
        (lambda: Chare(Chare), "not a chare class"),
        (lambda: Group(int), "not a chare class"),
        (lambda: Group(Bare, onPEs=[0, 9]), "no PE 9"),
        (lambda: Group(Bare, onPEs=[]), "at least one"),
    ],
)
def test_a_wrong_creation_is_refused_at_the_call(pes, create, words):
    with pytest.raises(CharmlikeError, match=words):
        create()
    assert Group(Bare).one(ret=True).get() == [1, 1]


def test_an_argument_that_cannot_be_sent_creates_nothing(pes):
    for create in (Chare, Group, functools.partial(Array, dims=3)):
        with pytest.raises(ArgumentError, match="generator"):
            create(Worker, args=[(i for i in ())])
        assert results(create(Worker), lambda self: True)


def test_every_pe_can_create_and_hand_the_proxy_on_at_once(pes):
    def create(self):
        neighbour = self.thisProxy[(self.thisIndex + 1) % pes]
        made = Array(Bare, 3), Group(Bare), Chare(Bare)
        return results(neighbour, lambda _: [proxy.one(ret=True).get() for proxy in made])

    assert results(Group(Worker), create) == [[[1] * 3, [1] * pes, 1]] * pes


def test_unplaced_chares_spread_evenly(pes):
    def create(_):
        return Counter(Chare(Worker).pe(ret=True).get() for _ in range(3 * pes))

    assert results(Group(Worker), create) == [dict.fromkeys(range(pes), 3)] * pes


@on_pes(5)
def test_a_group_on_some_pes(pes):
    group = Group(Worker, onPEs=[4, 1, 3])
    assert group.issec
    assert group.index(ret=True).get() == group.pe(ret=True).get() == [1, 3, 4]
    assert group[3].pe(ret=True).get() == 3
    assert results(group, lambda self: self.thisProxy) == [group] * 3
    assert results(group, lambda self: self.allreduce(self.thisIndex, Reducer.sum).get()) == [8] * 3
    assert group.ckLocalBranch() is None
    with pytest.raises(ChareIndexError, match="no member on PE 2"):
        group[2]


@on_pes(5)
def test_reducing_with_and_without_the_section_of_a_group_on_some_pes(pes):
    def both(self):
        return self.allreduce(1, Reducer.sum, self.thisProxy).get(), self.allreduce(2, Reducer.sum).get()

    assert results(Group(Worker, onPEs=[2, 4]), both) == [(2, 4)] * 2


def test_a_map_places_elements_with_no_wait_after_its_creation(pes):
    array = Array(Worker, (3, 3), map=Group(Stripes, args=[1]))
    assert array[2, 1].pe(ret=True).get() == 4 % pes
    assert array.pe(ret=True).get() == [(i + j + 1) % pes for i in range(3) for j in range(3)]
    assert results(array, lambda self: self.allreduce(1, Reducer.sum).get()) == [9] * 9


def test_insertion_places_by_pe_then_map_then_index(pes):
    plain, mapped = Array(Worker, ndims=1), Array(Worker, ndims=1, map=Group(Stripes, args=[2]))
    for array in (plain, mapped):
        array.ckInsert(13)
        array.ckInsert((5,), args=["given"], onPE=last_pe())
        array.ckDoneInserting()
        assert results(array[5], lambda self: self.args) == ("given",)
    assert plain.pe(ret=True).get() == [last_pe(), 13 % pes]
    assert mapped.pe(ret=True).get() == [last_pe(), 15 % pes]


@pytest.mark.parametrize(
    "indexes", [[(-5,), (0,), (2**40,), (2**70,)], [(-1, 3), (0, -9), (0, 2**33)], [(0,) * 6, (1, 2, 3, 4, 5, 70_000)]]
)
def test_sparse_indexes_sort_as_tuples(pes, indexes):
    total = Future()
    array = Array(Eager, ndims=len(indexes[0]))
    for number, index in enumerate(reversed(indexes)):
        array.ckInsert(index, args=[total], onPE=number % pes)
    array.ckDoneInserting()
    assert total.get() == array.index(ret=True).get() == indexes
    assert [array[index].index(ret=True).get() for index in indexes] == indexes


def test_many_pes_insert_and_one_says_done(pes):
    total = Future()
    array = Array(Eager, ndims=2)

    def insert(self):
        for column in range(4):
            array.ckInsert((self.thisIndex, column), args=[total], onPE=column % pes if column % 2 else -1)

    group = Group(Worker)
    results(group, insert)
    group[last_pe()].plainly(lambda _: array.ckDoneInserting())
    assert total.get() == list(product(range(pes), range(4)))


def test_done_inserting_covers_insertions_that_a_callback_vouches_for(pes):
    array = Array(Worker, ndims=1)

    def insert(self, done):
        array.ckInsert(self.thisIndex + 1)
        self.reduce(done)

    Group(Worker).plainly(insert, done := Future())
    done.get()
    array.ckDoneInserting()
    assert array.index(ret=True).get() == [(pe + 1,) for pe in range(pes)]


def test_a_call_waits_for_its_element_to_be_inserted(pes):
    array = Array(Worker, ndims=1)
    reply = array[3].echo("early", ret=True)
    charm.waitQD()
    array.ckInsert(3, onPE=0)
    assert reply.get() == "early"


def test_after_done_inserting_a_missing_index_is_an_error(pes):
    array = Array(Worker, ndims=1)
    before = array[4].index(ret=True)
    array.ckInsert(1)
    array.ckDoneInserting()
    for reply in (before, array[4].index(ret=True)):
        with pytest.raises(ChareIndexError, match=r"Worker\[4\] was never inserted"):
            reply.get()


def test_an_array_can_grow_in_rounds(pes):
    array = Array(Worker, ndims=1)
    for size in range(1, 5):
        array.ckInsert(size, onPE=(size * 3) % pes)
        array.ckDoneInserting()
        assert results(array, lambda self: self.allreduce(1, Reducer.sum).get()) == [size] * size


def test_await_creation_waits_for_suspended_constructors(pes):
    gate = Future()
    made = Array(Slow, 3, args=[gate]), Group(Slow, args=[gate]), Chare(Slow, args=[gate])
    assert made[0].is_finished(ret=True).get() == [False] * 3
    charm.scheduleCallableAfter(gate, 0.01)
    charm.awaitCreation(*made)
    assert all(np.all(proxy.is_finished(ret=True).get()) for proxy in made)


def test_await_creation_takes_any_proxy_anywhere_and_again(pes):
    made = Array(Bare, 2), Array(Bare, ndims=1), Group(Stripes, args=[0]), Group(Bare)[0]
    charm.awaitCreation(*made)
    assert results(Group(Worker), lambda _: charm.awaitCreation(*made)) == [None] * pes
    with pytest.raises(CharmlikeError, match="expected a proxy"):
        charm.awaitCreation([made[0]])


def test_the_local_branch_is_the_member_itself(pes):
    group = Group(Worker, args=["made"])
    assert group.ckLocalBranch().args == ("made",)
    assert results(group, lambda self: self.thisProxy.ckLocalBranch() is self) == [True] * pes


class Neighbourly(Worker):
    def __init__(self, group):
        self.args = group.ckLocalBranch().args


def test_a_constructor_finds_the_local_branch_of_an_earlier_group(pes):
    def create(_):
        return results(Array(Neighbourly, pes, args=[Group(Worker, args=[7])]), lambda self: self.args)

    assert results(Group(Worker), create) == [[(7,)] * pes] * pes


class Recruiter(Chare):
    def __init__(self, array, total):
        array.ckInsert(self.thisIndex, args=[total], onPE=last_pe() - self.thisIndex)
        self.reduce(self.thisProxy[last_pe()].done)
        self.array = array

    def done(self):
        self.array.ckDoneInserting()


def test_constructors_insert(pes):
    Group(Recruiter, args=[Array(Eager, ndims=1), total := Future()])
    assert total.get() == [(pe,) for pe in range(pes)]


def test_every_pe_fills_its_own_array_at_once(pes):
    def fill(_):
        array, total = Array(Eager, ndims=1), Future()
        for index in range(3):
            array.ckInsert(index, args=[total], onPE=0)
        array.ckDoneInserting()
        return total.get()

    assert results(Group(Worker), fill) == [[(0,), (1,), (2,)]] * pes


def test_a_broadcast_before_done_inserting_reaches_elements_placed_elsewhere(pes):
    array = Array(Worker, ndims=1)
    for index in range(3):
        array.ckInsert(index, onPE=(index + 1) % pes)
    got = array.plainly(lambda self: [KeyError(), None, 1][self.thisIndex[0]] or 1 / 0, ret=True).get()
    assert [type(each) for each in got] == [KeyError, ZeroDivisionError, int]


class Guarded(Chare):
    __slots__ = ("value",)

    def __getattr__(self, name):
        raise KeyError(name)

    def __eq__(self, other):
        return True

    def __bool__(self):
        return False

    @coro
    def total(self):
        return self.allreduce(1, Reducer.sum).get()


def test_a_class_with_its_own_special_methods(pes):
    assert Array(Guarded, 3).total(ret=True).get() == [3] * 3
