"""Migration, balancing and checkpoints on simulated PEs, under shuffled delivery."""

import random
from collections import Counter

import pytest
from simulation import simulate

from charmlike import Array, Channel, Chare, Future, Reducer, charm, coro, when

JOBS = [(1, 0), (2, 1), (2, 2), (3, 3), (3, 4), (4, 5), (5, 6), (9, 7), (33, 8), (120, 9)]
on_many_pes = pytest.mark.parametrize(("pes", "seed"), JOBS)


class Wanderer(Chare):
    """Sends numbered calls and broadcasts, contributes, and moves, all as its own dice say."""

    def __init__(self, seed, indexes, steps, sums):
        self.dice = random.Random(f"{seed} {self.thisIndex}")
        self.indexes, self.steps, self.sums = indexes, steps, sums
        self.step = self.moves = 0
        self.sent = {index: [] for index in indexes}
        self.heard = {}

    def walk(self, section, members):
        me = self.thisIndex[0]
        choice = self.dice.random()
        if choice < 0.7:
            targets = [self.dice.choice(self.indexes)]
            proxy = self.thisProxy[targets[0]]
        else:
            proxy, targets = (self.thisProxy, self.indexes) if choice < 0.85 else (section, members)
        proxy.hear(me, self.step, [self.step])
        for target in targets:
            self.sent[target].append(self.step)
        self.reduce(self.sums[self.step], self.step + me, Reducer.sum)
        if me in members:
            self.reduce(self.sums[self.steps + self.step], self.thisIndex, Reducer.gather, section)
        if self.dice.random() < 0.3:
            self.migrate(self.dice.randrange(charm.numPes()))
        self.step += 1
        if self.step < self.steps:
            self.thisProxy[me].walk(section, members)

    def hear(self, sender, number, own_copy):
        assert own_copy.pop() == number
        self.heard.setdefault(sender, []).append(number)

    def migrated(self):
        self.moves += 1

    def history(self):
        return self.sent, self.heard, self.moves


def start_walk(dice, pes, steps, inserted):
    size = min(2 * pes + 3, 30)
    indexes = sorted(dice.sample(range(-99, 99), size)) if inserted else list(range(size))
    sums = [Future() for _ in range(2 * steps)]
    args = [dice.random(), indexes, steps, sums]
    wanderers = Array(Wanderer, ndims=1) if inserted else Array(Wanderer, size, args=args)
    for index in indexes if inserted else ():
        wanderers.ckInsert(index, args, onPE=dice.randrange(-1, pes))
    members = sorted(dice.sample(indexes, size // 2))
    (section,) = charm.split(wanderers, 1, elems=members)
    wanderers.ckDoneInserting()
    wanderers.walk(section, members)
    return wanderers, indexes, members, sums


def check_walk(wanderers, indexes, members, sums):
    steps = len(sums) // 2
    assert [future.get() for future in sums[:steps]] == [sum(indexes) + n * len(indexes) for n in range(steps)]
    assert [future.get() for future in sums[steps:]] == [[(index,) for index in members]] * steps
    charm.waitQD()
    histories = dict(zip(indexes, wanderers.history(ret=True).get(), strict=True))
    for target, (_, heard, _) in histories.items():
        assert heard == {sender: sent[target] for sender, (sent, _, _) in histories.items() if sent[target]}
    return sum(moves for _, _, moves in histories.values())


@on_many_pes
@pytest.mark.parametrize("inserted", [False, True])
def test_everything_arrives_once_and_in_order_while_everybody_moves(pes, seed, inserted):
    moves = simulate(lambda dice: check_walk(*start_walk(dice, pes, 12, inserted)), pes, seed)
    assert moves > 0 or pes == 1


class Traveller(Chare):
    def __init__(self):
        self.turn, self.log = 0, []

    def join(self, other):
        self.channel = Channel(self, other)
        self.channel.label = "kept"

    def put(self, item):
        self.channel.send(item)

    @coro
    def take(self, count):
        return [self.channel.recv() for _ in range(count)], self.channel.label

    @when("self.turn == turn")
    def play(self, turn):
        self.turn += 1
        self.log.append(turn)
        return charm.myPe()

    def where(self):
        return charm.myPe()

    def hop(self, pe):
        self.migrate(pe)

    @coro
    def linger(self, future):
        future.get()
        return charm.myPe()

    def resumeFromSync(self):
        self.turn += 1
        self.log.append(charm.myPe())
        self.sync(self.rounds, self.finished)

    def sync(self, rounds, finished):
        self.rounds, self.finished = rounds, finished
        if self.turn < rounds:
            self.AtSync()
        else:
            self.reduce(finished, self.log, Reducer.gather)


@on_many_pes
def test_channels_and_held_calls_move_with_their_chare(pes, seed):
    def main(dice):
        left, right = Chare(Traveller), Chare(Traveller)
        left.join(right)
        right.join(left)
        turns = list(range(12))
        dice.shuffle(turns)
        played = []
        for number, turn in enumerate(turns):
            left.put(number)
            played.append(right.play(turn, ret=True))
            dice.choice([left, right]).migrate(pe := dice.randrange(pes))
        assert right.take(12, ret=True).get() == (list(range(12)), "kept")
        charm.wait(played)
        left.migrate(pe)
        assert left.where(ret=True).get() == pe

    simulate(main, pes, seed)


@on_many_pes
def test_a_broadcast_collects_results_from_elements_that_moved_before_their_turn(pes, seed):
    def main(dice):
        travellers = Array(Traveller, 7)
        for _ in range(4):
            travellers.hop(pe := dice.randrange(pes))
            assert travellers.where(ret=True).get() == [pe] * 7

    simulate(main, pes, seed)


def test_a_move_waits_for_a_suspended_coroutine():
    def main(dice):
        traveller, go = Chare(Traveller, onPE=1), Future()
        lingered = traveller.linger(go, ret=True)
        traveller.migrate(2)
        assert traveller.where(ret=True).get() == 1
        go.send()
        assert lingered.get() == 1
        assert traveller.where(ret=True).get() == 2

    simulate(main, 3, 0)


@on_many_pes
def test_each_round_resumes_every_element_of_every_array_once(pes, seed):
    def main(dice):
        dense, sparse = Array(Traveller, pes + 1, useAtSync=True), Array(Traveller, ndims=2, useAtSync=True)
        for row in range(3):
            sparse.ckInsert((row, 5), onPE=row % pes, useAtSync=True)
        sparse.ckDoneInserting()
        dense.sync(4, first := Future())
        sparse.sync(4, second := Future())
        assert second.get() == [[(row + turn) % pes for turn in range(1, 5)] for row in range(3)]
        assert Counter(len(log) for log in first.get()) == {4: pes + 1}

    simulate(main, pes, seed, {"+balancer": ["RotateLB"]})


class Examiner(Chare):
    def __init__(self, *walk):
        self.walk = walk

    @coro
    def examine(self):
        check_walk(*self.walk)
        charm.exit()


@pytest.mark.parametrize(("pes", "seed"), JOBS[:-1])
@pytest.mark.parametrize("inserted", [False, True])
def test_a_checkpoint_taken_at_any_moment_restarts_on_any_number_of_pes(pes, seed, inserted, tmp_path):
    def main(dice):
        walk = start_walk(dice, pes, 12, inserted)
        examiner = Chare(Examiner, args=walk)
        walk[3][dice.randrange(6)].get()
        charm.checkpoint(tmp_path, resume=examiner.examine)
        Future().get()

    simulate(main, pes, seed)
    for other_pes in {1, pes, pes + 2, max(1, pes - 1)}:
        simulate(None, other_pes, seed, restart=str(tmp_path))
