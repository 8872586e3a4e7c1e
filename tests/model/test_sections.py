"""Slices, splits and unions."""

import numpy as np
import pytest
from model.common import Worker, last_pe, on_pes, results

from charmlike import Array, Chare, ChareIndexError, CharmlikeError, Future, Group, Reducer, UnknownMethodError, charm


class Other(Chare):
    def index(self, marker="other"):
        return marker

    def do(self, function, *args):
        return function(self, *args)


def members(section):
    return section.index(ret=True).get()


def count(section):
    total = Future()
    section.do(lambda self: self.reduce(total, 1, Reducer.sum, section))
    return total.get()


@on_pes(5)
@pytest.mark.parametrize("part", [np.s_[:], np.s_[1:], np.s_[:2], np.s_[::2], np.s_[1:99:3], np.s_[-2:], np.s_[::-2]])
def test_slices_of_groups_and_rows_work_outside_coroutines(pes, part):
    expected = sorted(range(5)[part])
    group, row = Group(Worker), Array(Worker, 5)
    sections = group[3].plainly(lambda _: (group[part], row[part]), ret=True).get()
    assert list(map(members, sections)) == [expected, [(i,) for i in expected]]
    assert list(map(count, sections)) == [len(expected)] * 2


def test_slices_of_a_grid(pes):
    grid = Array(Worker, (3, 4))
    assert members(grid[0:3:2, 1:3]) == [(0, 1), (0, 2), (2, 1), (2, 2)]
    assert members(grid[1, :]) == [(1, j) for j in range(4)]
    assert members(grid[:, 3][1:, :]) == [(1, 3), (2, 3)]
    assert grid[1:, 2:][2, 3] == grid[2, 3]


def test_sections_of_a_sparse_array(pes):
    sparse = Array(Worker, ndims=1)
    for index in (-3, 2, 10, 2**70):
        sparse.ckInsert(index, onPE=last_pe())
    sparse.ckDoneInserting()
    assert members(sparse[0:]) == [(2,), (10,), (2**70,)]
    assert count(sparse[:5]) == 2 and count(charm.combine(sparse, Group(Worker))) == 4 + pes


def test_split_by_a_function_that_runs_on_each_member(pes):
    def choose(chare):
        assert chare.home == charm.myPe()
        return [0, [0, 1], -1, [], np.int64(1), (1, 2, 2)][chare.thisIndex[0]]

    row = Array(Worker, 6)
    row.plainly(lambda self: setattr(self, "home", charm.myPe()))
    sections = charm.split(row, 3, choose)
    assert list(map(members, sections)) == [[(0,), (1,)], [(1,), (4,), (5,)], [(5,)]]
    assert list(map(count, sections)) == [2, 3, 1]
    assert list(map(members, charm.split(sections[1], 2, lambda chare: chare.thisIndex[0] % 2))) == [
        [(4,)],
        [(1,), (5,)],
    ]


def test_split_by_lists(pes):
    group, row, grid = Group(Worker), Array(Worker, 4), Array(Worker, (2, 2))
    for proxy, elems, expected in [
        (group, [[0, 0], set(range(pes))], [[0], list(range(pes))]),
        (group, [last_pe()], [[last_pe()]]),
        (group, range(pes), [list(range(pes))]),
        (row, [(3,), (1,)], [[(1,), (3,)]]),
        (row, [[(3,), (1,)]], [[(1,), (3,)]]),
        (row, [{(0,)}, [2, 3]], [[(0,)], [(2,), (3,)]]),
        (grid, [(1, 0)], [[(1, 0)]]),
        (grid, {(1, 1), (0, 1)}, [[(0, 1), (1, 1)]]),
    ]:
        assert list(map(members, charm.split(proxy, len(expected), elems=elems))) == expected


def test_a_union_of_anything_counts_each_chare_once(pes):
    group, row, others, single = Group(Worker), Array(Worker, 3), Array(Other, 2), Chare(Worker)
    union = charm.combine(group, row[:2], row, others, row[1], single)
    assert count(union) == len(members(union)) == pes + 6
    assert members(union).count("other") == 2
    assert count(charm.combine(union, Array(Other, 1))) == pes + 7
    assert count(charm.split(union, 2, lambda chare: int(isinstance(chare, Other)))[1]) == 2
    with pytest.raises(CharmlikeError, match="cannot be indexed"):
        union[0]
    with pytest.raises(UnknownMethodError, match="Other has no method 'notes'"):
        union.notes()


def test_a_section_made_anywhere_is_usable_everywhere_at_once(pes):
    def make(self):
        (section,) = charm.split(Array(Worker, 6), 1, elems=[1, 5])
        return results(self.thisProxy[(self.thisIndex + 1) % pes], lambda _: (members(section), count(section)))

    assert results(Group(Worker), make) == [([(1,), (5,)], 2)] * pes


def test_each_section_has_its_own_count(pes):
    def rows_and_columns(self, rows, columns):
        i, j = self.thisIndex
        sections = [rows[i], columns[j], None]
        order = sections[:: 1 if (i + j) % 2 else -1]
        futures = {section: self.allreduce(10 * i + j, Reducer.gather, section) for section in order}
        return [futures[section].get() for section in sections]

    grid = Array(Worker, (2, 3))
    rows, columns = (charm.split(grid, n, lambda c, axis=axis: c.thisIndex[axis]) for axis, n in enumerate((2, 3)))
    assert results(grid, rows_and_columns, rows, columns)[4] == [[10, 11, 12], [1, 11], [0, 1, 2, 10, 11, 12]]


def test_the_identity_of_a_section(pes):
    row = Array(Worker, 3)
    first, second = row[:2], row[:2]
    assert first.issec and not row.issec and not row[0].issec
    assert first != second and len({first.section[1], second.section[1]}) == 2
    assert results(row, lambda _: (first, first.section[1])) == [(first, first.section[1])] * 3
    assert first.note(awaitable=True).get() is None


def test_hundreds_of_sections_reduce_again_later(pes):
    row = Array(Worker, 6)
    sections = [row[number % 5 :] for number in range(300)]
    for _ in range(2):
        assert [count(section) for section in sections] == [6 - number % 5 for number in range(300)]


@on_pes(2)
def test_misuse_of_sections(pes):
    row = Array(Worker, 4)
    for misuse, kind, words in [
        (lambda: row[3:3], CharmlikeError, "at least one member"),
        (lambda: row[:, :], ChareIndexError, "1 dimension"),
        (lambda: charm.combine(), CharmlikeError, "at least one member"),
        (lambda: charm.combine([row]), CharmlikeError, "expected a proxy"),
        (lambda: charm.split(row, 2), CharmlikeError, "section_func or elems"),
        (lambda: charm.split(row, 2, lambda _: 0), CharmlikeError, "section 1 .* empty"),
        (lambda: charm.split(row, 2, lambda _: 2), CharmlikeError, r"gave 2 for Worker\[0\]"),
        (lambda: charm.split(row, 2, lambda _: None), CharmlikeError, r"section_func .*None"),
        (lambda: charm.split(row, 1, lambda _: 1 / 0), ZeroDivisionError, "division"),
        (lambda: charm.split(row, 2, elems=[[0]]), CharmlikeError, "1 sections, not 2"),
        (lambda: charm.split(row, 1, elems=[4]), ChareIndexError, "out of range"),
        (lambda: charm.split(row[:2], 1, elems=[3]), ChareIndexError, "not in the section"),
        (lambda: results(row[3], lambda self: self.allreduce(section=row[:2])), CharmlikeError, "not a member"),
    ]:
        with pytest.raises(kind, match=words):
            misuse()
