"""The insides of futures, for checkpoints."""

from libc.stdint cimport uint64_t

from charmlike.runtime.sync.futures cimport Future, Futures
from charmlike.runtime.transport.base cimport PE_BITS, PE_MASK

from charmlike.runtime.errors import CharmlikeError
from charmlike.runtime.sync.futures import fail_together

cdef size_t FOR_GOOD = 1ULL << 48  # more loans than can ever be returned


def is_being_gathered(Future future):
    return future.in_broadcast and future.missing != 0


def was_read(Future future):
    return future.was_read


def id_to_save(Future future):
    if is_being_gathered(future):
        raise CharmlikeError(f"{future!r} is still being gathered")
    future.register()
    return future.id


def lent_futures(Futures futures):
    """This PE's futures that others may hold, or that a call is to answer, by id."""
    cdef Future future
    return {
        future.id: future for future in futures.table.values()
        if future.lent and not future.is_copy and not is_being_gathered(future)
    }


def state_of(Future future):
    """None for a copy, whose owner saves it."""
    if not future.is_copy:
        return future.missing, future.several, future.value, future.error, future.is_unread()


def renumbered(saved_ids, uint64_t serial, int pes):
    """New ids, after that serial number. An id names the owner, which may be a PE that the job no longer has."""
    return {id: (serial + 1 + number) << PE_BITS | (id & PE_MASK) % pes for number, id in enumerate(saved_ids)}


def is_owned(Futures futures, uint64_t id):
    return <int>(id & PE_MASK) == futures.post.pe


def future_for(Futures futures, id):
    """With no id, one that says why it has no value."""
    cdef Future future
    if id is None:
        future = futures.create()
        future.missing = 0
        future.error = CharmlikeError("this future's broadcast was under way when the checkpoint was taken")
        return future
    future = futures.find(id, -1)
    if future.is_copy and is_owned(futures, id):
        future.is_copy = False
        future.lend(FOR_GOOD)
    return future


def set_state(Future future, state):
    future.missing, future.several, future.value, future.error, unread = state
    if unread:
        fail_together([future], future.error)
