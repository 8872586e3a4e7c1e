"""One PE's part in the reductions over a collection or section.

The PEs with members form a binomial tree, in which each subtree is a run of consecutive PEs. A PE combines its members
by index and then its children in order, so the result depends on the placement alone. In an allreduce the root and its
last child, which holds about half the tree, swap totals and both do the final step: one hop fewer, and the same bits.
"""

cimport cython
from cpython.mem cimport PyMem_Calloc, PyMem_Free
from cpython.object cimport PyObject

from charmlike.runtime.codec.codec cimport is_atom
from charmlike.runtime.codec.writer cimport Writer
from charmlike.runtime.reductions.reducers cimport CUSTOM, NOP
from charmlike.runtime.scheduler.message cimport FLAG_A, PARTIAL, header_of
from charmlike.runtime.sync.futures cimport Future

from charmlike.runtime.errors import CharmlikeError

cdef enum:
    FOR_EVERYONE = FLAG_A

cdef uint64_t VACANT = 1ULL << 63  # in a seat's count: its chare has been destroyed
cdef object NOTHING = object()


@cython.final
@cython.no_gc
cdef class Round:
    """One reduction."""

    cdef int agree(self, Combiner reducer, object callback, bint for_everyone) except -1:
        if self.reducer is None:
            self.reducer, self.for_everyone = reducer, for_everyone
        elif reducer is not self.reducer or for_everyone != self.for_everyone:
            first = f"{'allreduce' if self.for_everyone else 'reduce'} with {self.reducer}"
            second = f"{'allreduce' if for_everyone else 'reduce'} with {reducer}"
            raise CharmlikeError(
                f"the members disagree on their reduction number {self.number + 1}: {first}, or {second}"
            )
        if self.callback is None:
            self.callback = callback
        return 0

    cdef int fold(self, object value) except -1:
        if value is not NOTHING:
            self.total = value if self.total is NOTHING else self.reducer.combine(self.total, value)
        self.folded += 1
        return 0


@cython.final
cdef class Team:
    """`parts` gives this PE's seats, as collections with their sorted slots. `pes` are all that have any."""

    def __cinit__(self, Post post, uint64_t id, owner, list parts, pes):
        self.post = post
        self.id = id
        self.owner = owner
        self.parts = parts
        self.seats = self.present = sum([len(slots) for _, slots in parts])
        self.counts = <uint64_t*>PyMem_Calloc(self.seats + 1, sizeof(uint64_t))
        if self.counts == NULL:
            raise MemoryError
        self.rounds = IdTable()
        cdef Py_ssize_t at = pes.index(post.pe), size = len(pes), step = 1
        self.parent = pes[at & at - 1] if at else -1
        self.children = []
        while not at & step and at + step < size:
            self.children.append(pes[at + step])
            step *= 2
        self.left_at = [None] * len(self.children)

    def __dealloc__(self):
        PyMem_Free(self.counts)

    cpdef Py_ssize_t rank_of(self, uint64_t collection_id, uint64_t slot) except -2:
        """The number of a member's seat, or -1."""
        cdef Py_ssize_t rank = 0
        cdef IdTable ranks
        slots = self.parts[0][1]
        if len(self.parts) == 1 and type(slots) is range and slots.step == 1:  # a block, which may be millions long
            return slot - slots.start if self.parts[0][0].id == collection_id and slot in slots else -1
        if self.ranks is None:
            self.ranks = IdTable()
            for collection, slots in self.parts:
                ranks = self.ranks[collection.id] = IdTable()
                for known in slots:
                    ranks.put(known, rank)
                    rank += 1
        ranks = <IdTable>self.ranks.get(collection_id)
        found = None if ranks is None else ranks.get(slot)
        return -1 if found is None else found

    def contributions(self):
        """How often each seat's member has contributed, or None if it has been destroyed."""
        return [None if self.counts[rank] & VACANT else self.counts[rank] for rank in range(self.seats)]

    def has_open_allreduce(self):
        return any([(<Round>round).for_everyone for round in self.rounds.values()])

    def open_rounds(self):
        """The number of the oldest not passed on; and each value held, with its number, reducer and callback."""
        cdef Round round
        found = []
        for round in self.rounds.values():
            values = [round.total, *[value for _, value in sorted((round.out_of_turn or {}).items())]]
            found += [(round.number, round.reducer, round.callback, value) for value in values if value is not NOTHING]
        return self.current, found

    def preload(self, counts, values):
        """Start with the members having contributed so often. The root takes the values, as `open_rounds` gave them."""
        cdef Round round
        cdef Py_ssize_t rank
        for rank, count in enumerate(counts):
            self.counts[rank] += count
            for number in range(count):
                round = self.round(number)
                round.out_of_turn = round.out_of_turn or {}
                round.out_of_turn[rank] = NOTHING
        for number, reducer, callback, value in values if self.parent < 0 else ():
            round = self.round(number)
            round.agree(reducer, callback, False)
            round.total = value if round.total is NOTHING else round.reducer.combine(round.total, value)

    cdef Round round(self, uint64_t number):
        known = self.rounds.get(number)
        if known is not None:
            return <Round>known
        cdef Round round = Round.__new__(Round)
        round.number = number
        round.total = round.share = NOTHING
        self.rounds.put(number, round)
        return round

    cdef int contribute(self, Py_ssize_t rank, object value, Combiner reducer, object callback, bint waits) except -1:
        """With `waits` it is an allreduce, and `callback` is this member's future."""
        cdef Round round = self.round(self.counts[rank])
        round.agree(reducer, None if waits else callback, waits)
        if rank == round.folded:
            round.fold(value)
        else:
            if round.out_of_turn is None:
                round.out_of_turn = {}
            if round.total is not NOTHING:
                reducer.check_shapes(round.total, value)
            round.out_of_turn[rank] = value
        self.counts[rank] += 1
        if waits and round.waiter is None:
            round.waiter = callback
        elif waits:
            if round.more_waiters is None:
                round.more_waiters = []
            round.more_waiters.append(callback)
        return self.advance(True)

    cpdef int vacate(self, Py_ssize_t rank) except -1:
        if not self.counts[rank] & VACANT:
            self.counts[rank] |= VACANT
            self.present -= 1
            self.advance(True)
        return 0

    cdef int receive(self, Message message) except -1:
        cdef Step step = <Step>message.header.method
        cdef uint64_t number = message.header.slot
        if step == LEAVE:
            self.left_at[self.children.index(message.source)] = number
            return self.advance(False)
        if step != UP and self.rounds.get(number) is None and (self.has_left or number < self.current):
            return 0  # its members were destroyed before they took part
        cdef Round round = self.round(number)
        cdef tuple values = message.read_values(message.header.count)
        value = values[2] if len(values) == 3 else NOTHING
        cdef Py_ssize_t turn
        if step == DOWN:
            self.announce(round, value, False)
        elif step == SHARE and number < self.current:
            self.spread(round, round.total if value is NOTHING else round.reducer.combine(value, round.total), False)
        elif step == SHARE:
            round.share, round.shared = value, True
        else:
            if value is not NOTHING:
                round.agree(values[0], values[1], message.header.flags & FOR_EVERYONE != 0)
            turn = self.seats + self.children.index(message.source)
            if turn == round.folded and (round.shared or not round.for_everyone):
                round.fold(value)
            else:
                if round.out_of_turn is None:
                    round.out_of_turn = {}
                round.out_of_turn[turn] = value
        return self.advance(False)

    cpdef int advance(self, bint in_method) except -1:
        while self.rounds.count:
            round = self.rounds.get(self.current)
            if round is None or not self.fold_what_came(<Round>round):
                break
            self.current += 1
            self.pass_on(<Round>round, in_method)
        if self.present or None in self.left_at or self.rounds.get(self.current) is not None:
            return 0
        if not self.has_left and self.parent >= 0:
            self.send((self.parent,), LEAVE, None, NOTHING)
        self.has_left = True
        if self.on_end is not None and not self.rounds.count:
            self.on_end(self)
        return 0

    cdef bint fold_what_came(self, Round round) except -1:
        """Combine values for as long as the next in order is here. Returns whether that was all of them."""
        cdef Py_ssize_t turn, turns = self.seats + len(self.children)
        while round.folded < turns:
            turn = round.folded
            if turn < self.seats:
                if self.counts[turn] & ~VACANT > round.number:
                    round.fold(round.out_of_turn.pop(turn))
                elif self.counts[turn] & VACANT:
                    round.fold(NOTHING)
                else:
                    return False
                continue
            left_at = self.left_at[turn - self.seats]
            if left_at is not None and left_at <= round.number:
                round.fold(NOTHING)
                continue
            if turn == turns - 1 and self.parent < 0 and swaps(round) and not round.shared:
                round.shared = True
                self.send((self.children[turn - self.seats],), SHARE, round, round.total)
            if round.out_of_turn is None or turn not in round.out_of_turn:
                return False
            round.fold(round.out_of_turn.pop(turn))
        return True

    cdef int pass_on(self, Round round, bint in_method) except -1:
        if round.total is NOTHING or not round.for_everyone:
            self.rounds.remove(round.number)
        if self.parent >= 0:
            if round.total is not NOTHING:
                round.total = round.reducer.condense(round.total)
            self.send((self.parent,), UP, round, round.total)
            if round.total is not NOTHING and round.shared and swaps(round):
                total = round.total if round.share is NOTHING else round.reducer.combine(round.share, round.total)
                self.spread(round, total, in_method)
        elif round.total is NOTHING:
            pass
        elif round.for_everyone:
            self.spread(round, round.total, in_method)
        elif round.callback is None:
            pass
        elif round.reducer.operation == NOP:
            round.callback()
        else:
            round.callback(round.reducer.finish(round.total))
        return 0

    cdef int spread(self, Round round, object total, bint in_method) except -1:
        return self.announce(round, round.reducer.finish(total), in_method)

    cdef int announce(self, Round round, object result, bint in_method) except -1:
        """Give an allreduce's result to the children and members that took part."""
        self.rounds.remove(round.number)
        cdef Py_ssize_t at, children = len(self.children) - (self.parent < 0 and round.shared)
        if children:
            pes = [
                self.children[at]
                for at in range(children)
                if self.left_at[at] is None or self.left_at[at] > round.number
            ]
            self.send(pes, DOWN, round, result)
        if round.more_waiters is not None:
            for waiter in round.more_waiters:
                give(<Future>waiter, result if is_atom(result) else self.post.codec.capture(result), in_method)
        if round.waiter is not None:
            give(<Future>round.waiter, result, in_method)
        return 0

    cdef int send(self, pes, Step step, Round round, object value) except -1:
        cdef Writer writer = self.post.compose(PARTIAL, self.id, self.current if round is None else round.number)
        cdef PyObject* values[3]
        header_of(writer).method = step
        if value is not NOTHING:
            header_of(writer).count = 3
            header_of(writer).flags = FOR_EVERYONE if round.for_everyone else 0
            values[0], values[1], values[2] = <PyObject*>round.reducer, <PyObject*>round.callback, <PyObject*>value
            writer.write_values(values, 3)
        return self.post.send_to_each(writer, pes)


cdef inline bint swaps(Round round) noexcept:
    # A user's function might not give the same answer twice.
    return round.for_everyone and round.reducer.operation != CUSTOM


cdef inline int give(Future future, object result, bint in_method) except -1:
    if in_method or future.is_copy:
        # By message, so that what the members sent before a barrier is not starved by a loop of barriers.
        future.send(result)
        return 0
    return future.deliver(result)
