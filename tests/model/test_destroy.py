"""ckDestroy."""

import sys
import weakref

import pytest
from model.common import Worker, last_pe, results

from charmlike import Array, Channel, Chare, CharmlikeError, Future, Group, Reducer, charm, when

alive = weakref.WeakSet()


class Mortal(Worker):
    def __init__(self):
        super().__init__()
        alive.add(self)

    @when("False")
    def never(self):
        pass


def living():
    charm.waitQD()
    return sum(results(Group(Worker), lambda _: len(sys.modules[Mortal.__module__].alive)))


def sparse(size):
    array = Array(Mortal, ndims=1)
    for index in range(size):
        array.ckInsert(index, onPE=(index * 2 + 1) % charm.numPes())
    array.ckDoneInserting()
    return array


def dense(size):
    return Array(Mortal, size)


def add_index(self, total, section=None):
    self.reduce(total, self.thisIndex[0], Reducer.gather, section)


@pytest.mark.parametrize("create", [lambda: dense(7), lambda: sparse(4), lambda: Group(Mortal), lambda: Chare(Mortal)])
def test_earlier_calls_run_the_objects_go_and_later_calls_fail(pes, create):
    before = living()
    proxy = create()
    earlier = proxy.echo("ran", ret=True)
    proxy.ckDestroy(awaitable=True).get()
    assert "ran" in earlier.get() and living() == before

    def call(_):
        for target in (proxy, proxy[0]):
            with pytest.raises(CharmlikeError, match="destroyed"):
                target.echo(1, ret=True).get()

    results(Group(Worker), call)


@pytest.mark.parametrize("create", [dense, sparse])
def test_broadcasts_and_reductions_go_on_without_the_destroyed(pes, create):
    array = create(6)
    section, left = array[1:], [0, 1, 2, 3, 4, 5]
    for victim in (0, 5, 2, 1, 3):
        if victim % 2:
            array[victim].ckDestroy()
        else:
            array[victim].plainly(lambda self: self.ckDestroy())
        left.remove(victim)
        array.plainly(add_index, total := Future())
        section.plainly(add_index, part := Future(), section)
        assert total.get() == part.get() == left
        assert results(array, lambda self: self.allreduce(1, Reducer.sum).get()) == [len(left)] * len(left)
        with pytest.raises(CharmlikeError, match="destroyed"):
            array[victim].index(ret=True).get()


@pytest.mark.parametrize("create", [dense, sparse])
@pytest.mark.parametrize("victim", [0, 3])
@pytest.mark.parametrize("by_section", [False, True])
def test_an_open_reduction_ends_when_the_last_straggler_is_destroyed(pes, create, victim, by_section):
    array = create(4)
    section, others = array[:] if by_section else None, [i for i in range(4) if i != victim]

    def contribute(self):
        return self.allreduce(self.thisIndex[0], Reducer.gather, section).get()

    replies = [array[i].do(contribute, ret=True) for i in others]
    charm.waitQD()
    array[victim].ckDestroy()
    assert [reply.get() for reply in replies] == [others] * 3


@pytest.mark.parametrize("create", [dense, sparse])
def test_contributions_made_before_a_destruction_count(pes, create):
    array, totals = create(5), [Future(), Future()]
    array[1].plainly(lambda self: (add_index(self, totals[0]), self.ckDestroy()))
    for total in totals:
        array.plainly(add_index, total)
    array.ckDestroy()
    assert [total.get() for total in totals] == [[0, 1, 2, 3, 4], [0, 2, 3, 4]]


def test_destroying_a_section_spares_the_rest(pes):
    array = dense(6)
    union = charm.combine(array, doomed := dense(2))
    array[::2].ckDestroy()
    doomed.ckDestroy()
    assert array.index(ret=True).get() == union.index(ret=True).get() == [(1,), (3,), (5,)]
    assert results(union, lambda self: self.allreduce(1, Reducer.sum, union).get()) == [3] * 3


def test_a_held_call_of_a_destroyed_chare_fails(pes):
    array = dense(2)
    held, broadcast = array[1].never(ret=True), array.never(ret=True)
    array.ckDestroy()
    with pytest.raises(CharmlikeError, match=r"Mortal\[1\] was destroyed before this call could run"):
        held.get()
    assert broadcast.get() == []


def test_a_method_goes_on_after_destroying_its_chare(pes):
    def leave(self, listener):
        channel = Channel(self, listener)
        self.ckDestroy()
        charm.sleep(0)
        channel.send("farewell")
        with pytest.raises(CharmlikeError, match="destroyed"):
            self.allreduce()
        return "returned"

    mortal, listener = Chare(Mortal, onPE=last_pe()), Chare(Worker)
    assert results(mortal, leave, listener) == "returned"
    assert results(listener, lambda self: Channel(self, mortal).recv()) == "farewell"


def test_a_destroyed_index_can_be_inserted_again(pes):
    array = sparse(3)
    for pe in (0, last_pe(), 0):
        array[1].ckDestroy(awaitable=True).get()
        array.ckInsert(1, onPE=pe)
        array.ckDoneInserting()
        assert array[1].pe(ret=True).get() == pe
        assert results(array, lambda self: self.allreduce(1, Reducer.sum).get()) == [3] * 3


def test_destruction_may_follow_creation_at_once(pes):
    before = living()

    def churn(_):
        for _ in range(30):
            for proxy in (dense(3), Group(Mortal), Group(Mortal, onPEs=[last_pe()]), Chare(Mortal)):
                proxy.ckDestroy()

    results(Group(Worker), churn)
    assert living() == before
