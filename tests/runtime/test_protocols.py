"""Reductions, quiescence, creation and futures on simulated PEs, under shuffled delivery."""

import gc
import random

import pytest
from simulation import simulate

from charmlike import Array, ArrayMap, Channel, Chare, Future, Group, Reducer, charm, coro

JOBS = [(1, 0), (2, 1), (3, 2), (5, 3), (8, 4), (13, 5), (40, 6), (256, 7)]
on_many_pes = pytest.mark.parametrize(("pes", "seed"), JOBS)


class Scatter(ArrayMap):
    def procNum(self, index):
        return random.Random(str(index)).randrange(charm.numPes())


class Member(Chare):
    def __init__(self):
        self.log = []

    def term(self, number):
        return (-1) ** number * 10.0 ** ((self.thisIndex[0] + number) % 17) / 7

    def add(self, totals, section=None):
        for number, total in enumerate(totals):
            self.reduce(total, self.term(number), Reducer.sum, section)

    def names(self, future, section=None):
        self.reduce(future, self.thisIndex, Reducer.gather, section)

    @coro
    def agree(self, rounds):
        return [self.allreduce(self.term(number), Reducer.sum).get() for number in range(rounds)]

    def count_and_maybe_leave(self, future, leavers):
        self.reduce(future, 1, Reducer.sum)
        if self.thisIndex[0] in leavers:
            self.ckDestroy()

    @coro
    def count_until(self, last_rounds):
        counts = [self.allreduce(1, Reducer.sum).get() for _ in range(last_rounds[self.thisIndex[0]])]
        self.ckDestroy()
        return counts

    def note(self, sender, number):
        self.log.append((sender, number))

    def read(self):
        return self.log, charm.myPe()

    def spread(self, seed, depth, size):
        self.log.append(depth)
        dice = random.Random(seed)
        for _ in range(dice.randint(1, 2) if depth else 0):
            self.thisProxy[dice.randrange(size)].spread(dice.random(), depth - 1, size)

    @coro
    def relay(self, future, hops, size):
        if hops:
            return self.thisProxy[(self.thisIndex[0] * 7 + 1) % size].relay(future, hops - 1, size, ret=True).get()
        return future.get()

    @coro
    def ring(self, size):
        (i,) = self.thisIndex
        right, left = Channel(self, self.thisProxy[(i + 1) % size]), Channel(self, self.thisProxy[(i - 1) % size])
        for number in range(5):
            right.send(i, number)
        return [left.recv() for _ in range(5)]


def spread_size(seed, depth, size):
    dice = random.Random(seed)
    total = 1
    for _ in range(dice.randint(1, 2) if depth else 0):
        dice.randrange(size)
        total += spread_size(dice.random(), depth - 1, size)
    return total


@pytest.mark.parametrize("pes", [2, 7, 200])
def test_sums_have_the_same_bits_in_any_order_of_delivery(pes):
    def main(dice):
        members = Array(Member, 3 * pes + 1, map=Group(Scatter) if pes < 10 else None)
        totals = [Future() for _ in range(4)]
        members.add(totals)
        agreed = members.agree(4, ret=True).get()
        assert all(answer == [total.get() for total in totals] for answer in agreed)
        return agreed[0]

    first = simulate(main, pes, 0)
    exact = [sum((-1) ** n * 10.0 ** ((i + n) % 17) / 7 for i in range(3 * pes + 1)) for n in range(4)]
    assert first == pytest.approx(exact)
    assert simulate(main, pes, 1) == first


@on_many_pes
def test_sections_reduce_side_by_side(pes, seed):
    def main(dice):
        size = 2 * pes + 3
        members = Array(Member, size)
        chosen = [sorted(dice.sample(range(size), dice.randint(1, size))) for _ in range(4)]
        futures = [Future() for _ in chosen]
        for section, future in zip(charm.split(members, 4, elems=chosen), futures, strict=True):
            section.names(future, section)
        assert [future.get() for future in futures] == [[(i,) for i in indexes] for indexes in chosen]

    simulate(main, pes, seed)


@on_many_pes
def test_reductions_stop_counting_destroyed_members(pes, seed):
    def main(dice):
        alive = list(range(2 * pes + 1))
        members = Array(Member, len(alive))
        expected = []
        while alive:
            leavers = set(dice.sample(alive, dice.randint(1, len(alive))))
            expected.append((Future(), len(alive)))
            members.count_and_maybe_leave(expected[-1][0], leavers)
            alive = [i for i in alive if i not in leavers]
        assert [future.get() for future, _ in expected] == [count for _, count in expected]

        last_rounds = [dice.randrange(5) for _ in range(pes + 2)]
        counts = Array(Member, pes + 2).count_until(last_rounds, ret=True).get()
        assert counts == [[sum(last > n for last in last_rounds) for n in range(own)] for own in last_rounds]

    simulate(main, pes, seed)


@on_many_pes
def test_quiescence_comes_only_after_the_last_message(pes, seed):
    def main(dice):
        members = Array(Member, pes + 1)
        expected = 0
        for _ in range(3):
            root = dice.random()
            members[0].spread(root, 12, pes + 1)
            expected += spread_size(root, 12, pes + 1)
            charm.waitQD()
            assert sum(len(log) for log, _ in members.read(ret=True).get()) == expected

    simulate(main, pes, seed)


class Inserter(Chare):
    def insert(self, array, indexes):
        for index, pe in indexes[charm.myPe() :: charm.numPes()]:
            array.ckInsert(index, onPE=pe)
            array[index].note(charm.myPe(), 0)
            array[index].note(charm.myPe(), 1)


@on_many_pes
def test_insertions_from_every_pe_are_covered_once_inserting_is_done(pes, seed):
    def main(dice):
        members = Array(Member, ndims=1)
        inserters = Group(Inserter)
        indexes = [(index, dice.randrange(-1, pes)) for index in dice.sample(range(-500, 500), 30)]
        for end in (20, 30):
            inserters.insert(members, indexes[0 if end == 20 else 20 : end], awaitable=True).get()
            members.ckDoneInserting()
            members.names(names := Future())
            assert names.get() == sorted((index,) for index, _ in indexes[:end])
        charm.waitQD()
        for (index, wanted), (log, pe) in zip(sorted(indexes), members.read(ret=True).get(), strict=True):
            assert [number for _, number in log] == [0, 1]
            assert pe == (index % pes if wanted < 0 else wanted)

    simulate(main, pes, seed)


class Sender(Chare):
    def __init__(self, targets, size):
        dice = random.Random(charm.myPe())
        section = targets[::2]
        for number in range(12):
            dice.choice([targets, section, targets[dice.randrange(size)]]).note(charm.myPe(), number)


@pytest.mark.parametrize(("pes", "seed"), JOBS[:-1])
def test_calls_and_broadcasts_keep_their_order_even_when_they_overtake_creation(pes, seed):
    def main(dice):
        members = Array(Member, pes + 2, map=Group(Scatter))
        Group(Sender, args=[members, pes + 2])
        charm.waitQD()
        for log, _ in members.read(ret=True).get():
            for sender in range(pes):
                numbers = [number for source, number in log if source == sender]
                assert numbers == sorted(set(numbers))
            assert log

    simulate(main, pes, seed)


@on_many_pes
def test_channels_keep_their_order(pes, seed):
    def main(dice):
        size = pes + 2
        received = Array(Member, size).ring(size, ret=True).get()
        assert received == [[((i - 1) % size, number) for number in range(5)] for i in range(size)]

    simulate(main, pes, seed)


class Census(Chare):
    def futures(self):
        gc.collect() if charm.myPe() == 0 else None
        return len(charm._pe.futures)


@pytest.mark.parametrize(("pes", "seed"), JOBS[:-2])
def test_a_future_lasts_as_long_as_its_copies_and_no_longer(pes, seed):
    def main(dice):
        members, census = Array(Member, pes + 1), Group(Census)
        for number in range(10):
            future = Future()
            if number % 2:
                future.send(number)
            answers = members.relay(future, dice.randrange(4), pes + 1, ret=True)
            if not number % 2:
                future.send(number)
            del future
            assert answers.get() == [number] * (pes + 1)
        del answers
        for _ in range(200):
            if census.futures(ret=True).get() == [1] + [0] * (pes - 1):  # the one is this very call's
                return
            charm.sleep(0.005)
        raise AssertionError(census.futures(ret=True).get())

    simulate(main, pes, seed)
