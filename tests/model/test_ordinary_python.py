"""Threads, processes and event loops inside methods."""

import asyncio
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from model.common import Worker, last_pe, on_pes, results

from charmlike import Array, Channel, Chare, Future, Group, NotThreadedError, Reducer, charm


def test_threads_send_while_the_pe_works(pes):
    def send(self, name, done):
        for number in range(2000):
            self.thisProxy[0].note((name, number, np.zeros(600 if number % 50 == 0 else 1)))
        self.thisProxy[0].plainly(lambda _: done.send())

    def start(self, done):
        for thread in range(3):
            threading.Thread(target=send, args=(self, (self.thisIndex, thread), done)).start()
        send(self, (self.thisIndex, 3), done)

    def in_order(self):
        streams = {}
        for name, number, _ in self.log:
            streams.setdefault(name, []).append(number)
        return [stream == list(range(2000)) for stream in streams.values()]

    group, done = Group(Worker), Future(4 * pes)
    group.plainly(start, done)
    done.get()
    assert results(group[0], in_order) == [True] * 4 * pes


def test_a_thread_can_do_all_but_wait(pes):
    def work(self, channel, total):
        channel.send(Array(Worker, 2).echo("created", ret=True))
        self.reduce(total, 1, Reducer.sum)
        with pytest.raises(NotThreadedError, match="thread"):
            Future().get()
        charm.scheduleCallableAfter(channel.send, 0.001, ["timer"])

    def start(self, total):
        channel = Channel(self, self.thisProxy[self.thisIndex])
        with ThreadPoolExecutor() as executor:
            task = executor.submit(work, self, channel, total)
            task.add_done_callback(lambda task: task.exception() and channel.send(task.exception()))
            return channel.recv().get(), channel.recv()

    total = Future()
    assert results(Group(Worker), start, total) == [(["created"] * 2, "timer")] * pes
    assert total.get() == pes


def test_a_subprocess(pes):
    def run(_):
        return subprocess.run(["echo", str(charm.myPe())], capture_output=True, check=True).stdout

    assert results(Group(Worker), run) == [b"%d\n" % pe for pe in range(pes)]


@on_pes(2)
def test_a_subprocess_that_is_a_job_of_its_own(pes):
    program = "from charmlike import charm; charm.start(lambda args: print(charm.numPes()))"
    assert results(Chare(Worker, onPE=1), lambda _: subprocess.check_output([sys.executable, "-c", program])) == b"1\n"


def test_asyncio_inside_methods(pes):
    async def double(value):
        await asyncio.sleep(0.001)
        return 2 * value

    def run(self):
        first = asyncio.run(double(1))
        return self.allreduce(first, Reducer.sum).get(), asyncio.run(double(2))

    assert results(Array(Worker, 2 * pes), run) == [(4 * pes, 4)] * 2 * pes


def test_a_forked_child_and_its_parent_keep_their_own_arrays(pes):
    def fork(self, kept, dropped):
        signal, told = os.pipe()
        child = os.fork()
        if not child:
            os.read(signal, 1)
            intact = (kept == 1).all() and (dropped[0] == 2).all()
            kept[:] = 9
            dropped.clear()
            os._exit(0 if intact else 1)
        kept[:] = 3
        dropped.clear()
        others = [self.thisProxy.echo(np.full(100_000, 4.0), ret=True).get() for _ in range(3)]
        os.write(told, b"x")
        status = os.waitpid(child, 0)[1]
        others += [self.thisProxy.echo(np.full(100_000, 4.0), ret=True).get() for _ in range(3)]
        return status, (kept == 3).all(), (np.array(others) == 4).all()

    worker = Chare(Worker, onPE=last_pe())
    assert results(worker, fork, np.ones(100_000), [np.full(100_000, 2.0)]) == (0, True, True)


def test_a_forked_child_neither_sends_nor_goes_on_as_a_pe(jobs):
    source = """
        import os, sys
        from charmlike import *
        class Parent(Chare):
            def fork(self, action):
                child = os.fork()
                return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) if child else action(self)
        def main(args):
            parent = Chare(Parent, onPE=1)
            for action in (lambda _: sys.exit(5), lambda _: charm.exit(6), lambda self: self.thisProxy.fork(0), id):
                print(parent.fork(action, ret=True).get())
        charm.start(main)
    """
    result = jobs.run(source)
    assert result.lines[:3] == ["5", "6", "1"] and len(result.lines) == 4, result
    assert "a forked child of a PE cannot send" in result.stderr


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_multiprocessing(jobs, method):
    source = f"""
        import multiprocessing
        from charmlike import *
        def square(value):
            return value * value
        class Boss(Chare):
            def work(self):
                with multiprocessing.get_context("{method}").Pool(1) as pool:
                    return pool.map(square, range(4))
        charm.start(lambda args: print(Chare(Boss, onPE=1).work(ret=True).get()))
    """
    assert jobs.run(source) == (0, "[0, 1, 4, 9]\n", "")
