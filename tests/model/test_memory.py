"""Received arrays, the limit on undelivered messages, and leaks."""

import gc
import pickle
import re
import sys
import time

import numpy as np
import pytest
from jobs import run_job
from model.common import Worker, last_pe, on_pes, results

from charmlike import Array, Channel, Chare, Future, Group, Reducer, charm


def test_a_received_array_acts_like_any_other(pes):
    def use(self, values):
        size, view = len(values), values[1::2]
        assert values.flags.owndata and values.base is None and values.flags.aligned
        assert np.array_equal(pickle.loads(pickle.dumps(values, 5)), values)
        del values
        grown, shrunk = (self.thisProxy.echo(np.ones(size), ret=True).get().reshape(-1).base for _ in range(2))
        grown.resize(3 * size, refcheck=False)
        shrunk.resize(2, refcheck=False)
        self.thisProxy.echo(np.full(size, 7.0), ret=True).get()
        return grown.sum() == size, shrunk.tolist(), np.array_equal(view, np.arange(1, size, 2))

    for size in (10, 1000, 300_000):
        assert results(Chare(Worker, onPE=last_pe()), use, np.arange(float(size))) == (True, [1, 1], True)


ARENAS = """
    import resource
    import psutil
    from charmlike import charm
    def faults_in_making(count):
        before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
        numbers = None
        for number in range(count):
            numbers = [numbers, float(number)]
        return resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before
    def main(args):
        resident = lambda: psutil.Process().memory_info().rss / 2**20
        start = resident()
        first, second = faults_in_making(300_000), faults_in_making(300_000)
        faults_in_making(2_000_000)
        print(second < first / 10, 50 < resident() - start < 80)
        while resident() - start > 10:
            charm.sleep(0.1)
    charm.start(main)
"""


def test_memory_that_python_frees_is_used_again_up_to_a_bound_and_soon_given_back():
    assert run_job(ARENAS, 1).lines == ["True True"]


LIMITED = """
    import time
    import numpy as np
    from charmlike import *
    class Keeper(Chare):
        kept = []
        def keep(self, values):
            self.kept.append(values)
        def check(self):
            return all((values == number).all() for number, values in enumerate(self.kept)), len(self.kept)
        def block(self):
            time.sleep(0.5)
        def flood(self, payload):
            while True:
                self.thisProxy[0].keep(payload)
    def main(args):
        keepers = Group(Keeper)
        {}
    charm.options.message_memory = 32 * 2**20
    charm.start(main)
"""


def test_received_arrays_can_be_kept_far_past_the_limit(jobs):
    statements = """for number in range(100): keepers[1].keep(np.full(2**17, number), ret=True).get()
        print(keepers[1].check(ret=True).get())"""
    assert jobs.run(LIMITED.format(statements)).lines == ["(True, 100)"]


def test_a_backlog_ends_in_an_error_that_names_sender_and_method(jobs):
    for payload in ("1", "np.zeros(2**17)"):
        report = jobs.run(LIMITED.format(f"keepers[1].flood({payload}); keepers[0].block()"), status=1).stderr
        assert re.search(r"BacklogError: Keeper\[1\]\.flood on PE 1 calling Keeper\[0\]\.keep.*message_memory", report)
        assert report.count("BacklogError") == 1, report


def test_a_message_past_the_limit_is_refused_and_the_job_goes_on(jobs):
    statements = """try: keepers.keep(np.zeros(2**23))
        except BacklogError: print(keepers.check(ret=True).get())"""
    assert jobs.run(LIMITED.format(statements)).lines == ["[(True, 0), (True, 0)]"]


def ignore(*_):
    pass


def use_a_channel(self):
    channel = Channel(self, self.thisProxy[(self.thisIndex + 1) % 2])
    channel.send(1)
    return channel.recv()


def reduce_over(self, section):
    return self.allreduce(1, Reducer.sum, section).get()


def fail_and_catch(group):
    with pytest.raises(TypeError):
        results(group[1], len)


def time_out(_):
    with pytest.raises(TimeoutError):
        Future().get(timeout=0)


def use_an_array(_):
    array = Array(Worker, 3)
    results(array, reduce_over, None)
    array.ckDestroy()


def use_a_chare(_):
    chare = Chare(Worker)
    chare.note(1)
    chare.ckDestroy()


CHORES = {
    "messages": lambda group: group[1].plainly(ignore, np.zeros(1000), [Future()]),
    "futures": lambda group: group.echo(group[1].echo(1, ret=True), ret=True).get()[0].get(),
    "ignored futures": lambda group: group.echo(1, ret=True),
    "exceptions": fail_and_catch,
    "timeouts": time_out,
    "channels": lambda group: results(group, use_a_channel),
    "sections": lambda group: group[:].echo(1),
    "section reductions": lambda group: results(group, reduce_over, group[:]),
    "chares": use_a_chare,
    "arrays": use_an_array,
}


def allocated(_):
    gc.collect()
    return sys.getallocatedblocks()


@on_pes(2)
@pytest.mark.parametrize("chore", CHORES)
def test_memory_stays_flat(pes, chore):
    group, counts = Group(Worker), []
    for _ in range(2):
        for _ in range(1000):
            CHORES[chore](group)
        charm.waitQD()
        charm.sleep(0.01)  # loans of futures are returned in batches
        if chore in ("chares", "arrays"):  # the profile notes the chares that it samples, for half a second
            results(group, lambda _: time.sleep(0.55))
        counts.append(sum(results(group, allocated)))
    # Idle teams of sections go a hundred at a time, and each has some 50 blocks on the two PEs.
    assert counts[1] - counts[0] < (6000 if chore == "section reductions" else 500)
