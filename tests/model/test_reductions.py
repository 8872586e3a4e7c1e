"""Reductions: what they compute, and how contributions are matched."""

import array
import math
import operator
import random
from collections import Counter
from datetime import timedelta
from decimal import Decimal
from fractions import Fraction
from functools import reduce

import numpy as np
import pytest
from model.common import Worker, last_pe, on_pes, results

from charmlike import Array, Chare, CharmlikeError, Future, Group, Reducer, charm

PYTHON = {
    "sum": lambda values: reduce(operator.add, values),
    "product": math.prod,
    "max": max,
    "min": min,
    "logical_and": all,
    "logical_or": any,
    "logical_xor": lambda values: sum(map(bool, values)) % 2 == 1,
}
NUMPY = {"sum": np.add, "product": np.multiply, "max": np.maximum, "min": np.minimum}
NUMPY |= {name: getattr(np, name) for name in PYTHON if name.startswith("logical")}


def merged(sets):
    return set().union(*sets)


def mean(pairs):
    return tuple(map(sum, zip(*pairs, strict=True)))


Reducer.addReducer(merged)
Reducer.addReducer(mean, pre=lambda data, chare: (data * chare.thisIndex[0], 1), post=lambda pair: pair[0] / pair[1])


def outcomes(values, reducer):
    """The result of one contribution from each element, by every way to reduce."""

    def contribute(self, totals, section):
        value = values[self.thisIndex[0]]
        self.reduce(totals[0], value, reducer)
        self.contribute(value, reducer, totals[1], section)
        return [self.allreduce(value, reducer, over).get() for over in (None, section)]

    elements, totals = Array(Worker, len(values)), [Future(), Future()]
    shared = results(elements, contribute, totals, elements[:])
    return [total.get() for total in totals] + [total for pair in shared for total in pair]


@pytest.mark.parametrize(
    "values",
    [
        [3, -1, 4, 0, 5],
        [2**63 - 1, 2**63 - 1, 10**30],
        [0.5, -2.0, 8.0],
        [1, 2.5, 4],
        [True, True, True],
        [False, True, False, True],
        [Fraction(1, 3), Fraction(5, 7), Fraction(2)],
        [Decimal("0.1"), Decimal("0.2")],
        [7],
    ],
    ids=str,
)
def test_numbers_follow_pythons_arithmetic(pes, values):
    for name, combine in PYTHON.items():
        expected = combine(values)
        for got in outcomes(values, getattr(Reducer, name)):
            assert (name, got, type(got)) == (name, expected, type(expected))


@pytest.mark.parametrize(
    ("values", "name", "expected"),
    [
        ([1j, 2, 0.5], "sum", 2.5 + 1j),
        ([np.int8(100)] * 3, "sum", 300),
        ([np.uint64(2**63)] * 2, "sum", 2**64),
        ([np.float32(0.5), 1], "sum", 1.5),
        ([np.True_, np.True_], "sum", 2),
        ([np.True_, np.False_], "logical_or", True),
        (["a", "b", "c", "d", "e", "f"], "sum", "abcdef"),
        (["b", "c", "a"], "max", "c"),
        ([Counter("ab"), Counter("b")], "sum", Counter("abb")),
        ([timedelta(1), timedelta(2)], "sum", timedelta(3)),
        ([(2.0, "b"), (1.0, "z"), (1.0, "a")], "min", (1.0, "a")),
    ],
    ids=str,
)
def test_other_values_use_their_own_operators(pes, values, name, expected):
    for got in outcomes(values, getattr(Reducer, name)):
        assert (got, type(got)) == (expected, type(expected))


def test_a_nan_wins_wherever_it_stands(pes):
    for at in range(3):
        values = [math.nan if i == at else 1.0 for i in range(3)]
        assert all(map(math.isnan, outcomes(values, Reducer.max) + outcomes(values, Reducer.min)))


@pytest.mark.parametrize("dtype", ["u1", "i8", "f2", "f4", "c16", ">i4", ">f8", "O"])
def test_arrays_keep_their_shape_and_dtype(pes, dtype):
    grid = (np.arange(24).reshape(4, 6) % 3).astype(dtype)
    for values in ([grid, grid[::-1], np.asfortranarray(grid)], [grid[:, 1]] * 2, [grid[0, :1]] * 2, [grid[:0]] * 2):
        for name, ufunc in NUMPY.items():
            logical = name.startswith("logical")
            expected = reduce(ufunc, [value.astype(bool) for value in values] if logical else values)
            for got in outcomes(values, getattr(Reducer, name)):
                assert type(got) is np.ndarray and got.flags.writeable and np.array_equal(got, expected), name
                assert got.dtype.name == expected.dtype.name


@pytest.mark.parametrize(
    ("values", "name", "expected"),
    [
        ([[1, 2], (3, 4)], "sum", np.array([4, 6])),
        ([[1], [2]], "sum", np.array([3])),
        ([[1, 2], [0.5, 0]], "sum", np.array([1.5, 2])),
        ([[[1, 9]], [[2, 0]]], "max", np.array([[2, 9]])),
        ([[True, False], [True, True]], "sum", np.array([2, 1])),
        ([[True, False], [True, True]], "logical_and", np.array([True, False])),
        ([[2**40, 0], [2**40, 0]], "logical_or", np.array([True, False])),
        ([[2**40], [2**40]], "sum", np.array([2**41])),
        ([[2**62, 1]] * 3, "sum", np.array([3 * 2**62, 3], dtype=object)),
        ([[2**31, 2]] * 3, "product", np.array([2**93, 8], dtype=object)),
        ([[2**40], [0.5]], "sum", np.array([2**40 + 0.5])),
        ([[Fraction(1, 2), 1], [Fraction(1, 2), 2]], "sum", np.array([Fraction(1), 3], dtype=object)),
        ([array.array("d", [1, 2])] * 2, "sum", np.array([2.0, 4.0])),
        ([np.array([1, 2]), np.array([0.5, 0.5]), [1, 1]], "sum", np.array([2.5, 3.5])),
        ([np.array(2.0), np.array(3.0)], "sum", np.array(5.0)),
        ([np.ones(100_000)] * 5, "sum", np.full(100_000, 5.0)),
    ],
)
def test_vectors_combine_element_by_element(pes, values, name, expected):
    for got in outcomes(values, getattr(Reducer, name)):
        assert type(got) is np.ndarray and got.dtype == expected.dtype and np.array_equal(got, expected), got


def test_masked_arrays_keep_their_masks(pes):
    for got in outcomes([np.ma.array([1, 2, 3], mask=[i == 0, i == 1, False]) for i in range(3)], Reducer.sum):
        assert got.tolist() == [None, None, 9]


def test_gather_is_in_index_order_and_unchanged(pes):
    values = [[1], (2,), None, "x", {3: 4}, True, KeyError]
    assert outcomes(values, Reducer.gather) == [values] * 16
    gathered = results(Array(Worker, (2, 3)), lambda self: self.allreduce(self.thisIndex, Reducer.gather).get())
    assert gathered[0] == [(i, j) for i in range(2) for j in range(3)]


def test_custom_reducers(pes):
    assert outcomes([{i} for i in range(7)], Reducer.merged) == [set(range(7))] * 16
    assert outcomes([2] * 7, Reducer.mean) == [6.0] * 16
    assert outcomes([{1}], Reducer.merged) == [{1}] * 4
    for taken in (merged, sum):
        with pytest.raises(CharmlikeError, match="already"):
            charm.addReducer(taken)


def test_a_reducer_can_be_added_in_a_running_job(pes):
    def longest(words):
        return max(words, key=len)

    charm.thisProxy.addReducer(longest, awaitable=True).get()
    assert set(outcomes(["a", "abc", "ab"], Reducer.longest)) == {"abc"}


def test_reducers_are_values(pes):
    reducers = [Reducer.sum, Reducer.nop, Reducer.merged]
    assert Group(Worker).echo(reducers, ret=True).get() == [reducers] * pes
    assert len(set(reducers)) == 3


@pytest.mark.parametrize("reducer", ["sum", "gather", "merged"])
def test_data_is_captured_and_left_alone(pes, reducer):
    def contribute(self, total, section):
        data = {1} if reducer == "merged" else np.ones(2)
        self.reduce(total, data, getattr(Reducer, reducer), section)
        self.allreduce().get()
        untouched = all(item == 1 for item in data)
        self.reduce(again, data, getattr(Reducer, reducer), section)
        data.clear() if reducer == "merged" else data.fill(0)
        return untouched

    elements = Array(Worker, 3)
    for section in (None, elements[:]):
        total, again = Future(), Future()
        assert all(results(elements, contribute, total, section))
        expected = {"sum": [3, 3], "gather": [[1, 1]] * 3, "merged": {1}}[reducer]
        assert np.array(total.get()).tolist() == np.array(again.get()).tolist() == expected


@pytest.mark.parametrize("name", ["sum", "product", "max", "min"])
def test_one_array_can_be_filled_anew_for_each_contribution(pes, name):
    def contribute(self, total, number):
        if not self.args:
            self.args = (np.empty(300),)
        self.args[0][:] = np.arange(300) % (self.thisIndex[0] + 2) + number
        self.reduce(total, self.args[0], getattr(Reducer, name))
        kept = self.args[0][1] == 1 + number
        self.args[0].fill(-1)
        return kept

    elements = Array(Worker, 11)
    for number in range(1, 4):
        assert all(results(elements, contribute, total := Future(), number))
        assert np.array_equal(total.get(), NUMPY[name].reduce([np.arange(300) % n + number for n in range(2, 13)]))


@pytest.mark.parametrize("kind", ["U", "S"])
def test_a_sum_of_arrays_of_text_is_not_cut_short(pes, kind):
    def join(self):
        return self.allreduce(np.array(["a", "b"], kind), Reducer.sum).get()

    assert results(Array(Worker, 4), join)[-1].astype("U").tolist() == ["aaaa", "bbbb"]


def test_each_member_gets_its_own_result(pes):
    def spoil(self):
        total = self.allreduce(np.ones(2), Reducer.sum).get()
        total += 1
        self.allreduce().get()
        return total.tolist()

    assert results(Array(Worker, 6), spoil) == [[7, 7]] * 6


@pytest.mark.parametrize("reducer", [None, Reducer.nop])
def test_an_empty_reduction_passes_no_argument(pes, reducer):
    elements, listener, done = Array(Worker, 4), Chare(Worker), Future()
    for section in (None, elements[:]):
        elements.plainly(lambda self, over: self.reduce(listener.note, "ignored", reducer, over), section)
    elements.plainly(lambda self: self.reduce(done, "ignored", reducer))
    charm.waitQD()
    assert (done.get(), listener.notes(ret=True).get()) == (None, ["nothing"] * 2)


def test_callbacks_reach_one_chare_a_collection_or_a_section(pes):
    elements, listeners = Array(Worker, 3), Array(Worker, 3)
    for target in (listeners[0], listeners, listeners[1:]):
        elements.plainly(lambda self, callback: self.reduce(callback, 1, Reducer.sum), target.note)
    charm.waitQD()
    assert listeners.notes(ret=True).get() == [[3, 3]] * 3


def test_one_of_differing_callbacks_is_called(pes):
    elements = Array(Worker, 6)
    elements.plainly(lambda self: self.reduce(self.thisProxy[self.thisIndex].note, 1, Reducer.sum))
    charm.waitQD()
    assert sorted(elements.notes(ret=True).get()) == [[]] * 5 + [[6]]


def test_the_nth_contributions_meet_whatever_else_goes_on(pes):
    elements, totals = Array(Worker, 5), [Future() for _ in range(30)]
    turns = [i for i in range(5) for _ in totals]
    random.Random(1).shuffle(turns)
    counts = Counter()
    for i in turns:
        elements[i].plainly(lambda self, total, n: self.reduce(total, n, Reducer.sum), totals[counts[i]], counts[i])
        counts[i] += 1
        if counts[i] % 10 == 0:
            elements.index(ret=True).get()
            charm.split(elements, 1, lambda _: 0)
    assert [total.get() for total in totals] == list(range(0, 150, 5))


def test_many_allreduces_are_open_at_once(pes):
    def pipeline(self):
        futures = [self.allreduce(number, Reducer.sum) for number in range(50)]
        return [future.get() for future in reversed(futures)]

    assert results(Array(Worker, 4), pipeline) == [list(range(196, -1, -4))] * 4


def test_a_barrier_holds_until_all_have_come(pes):
    elements = Array(Worker, 4)
    replies = [elements[i].do(lambda self: self.allreduce().get(), ret=True) for i in range(3)]
    charm.waitQD()
    assert not any(reply.ready() for reply in replies)
    elements[3].plainly(lambda self: self.allreduce())
    assert [reply.get() for reply in replies] == [None] * 3


def test_a_single_chare_reduces_alone(pes):
    def alone(self):
        return [self.allreduce(2, reducer).get() for reducer in (Reducer.sum, Reducer.gather, None)]

    Chare(Worker, onPE=last_pe())
    assert results(Chare(Worker, onPE=last_pe()), alone) == [2, [2], None]


def test_a_float_sum_has_the_same_bits_in_any_order(pes):
    dice = random.Random(2)
    terms = [dice.uniform(-1, 1) * 10 ** dice.randrange(12) for _ in range(23)]

    def add(self, total):
        self.reduce(total, terms[self.thisIndex[0]], Reducer.sum)
        return self.allreduce(terms[self.thisIndex[0]], Reducer.sum).get()

    elements, totals = Array(Worker, len(terms)), set()
    for _ in range(5):
        total = Future()
        replies = [elements[i].do(add, total, ret=True) for i in dice.sample(range(23), 23)]
        totals |= {future.get() for future in (total, *replies)}
    assert len(totals) == 1 and math.isclose(totals.pop(), math.fsum(terms))


@on_pes(2)
def test_a_wrong_contribution_is_refused_and_not_counted(pes):
    def misuse(self):
        for arguments, words in [
            ((print, 1, Reducer.sum), "callback must be a future or a proxy's method"),
            ((self.note, 1, Reducer.sum), "callback must be"),
            ((Future(), 1, sum), "not a reducer"),
            ((Future(), 1, "sum"), "not a reducer"),
            ((Future(), None, Reducer.sum), "needs data"),
            ((Future(), (i for i in ()), Reducer.gather), "generator"),
        ]:
            with pytest.raises(CharmlikeError, match=words):
                self.reduce(*arguments)
        return self.allreduce(1, Reducer.sum).get()

    assert results(Group(Worker), misuse) == [2, 2]
