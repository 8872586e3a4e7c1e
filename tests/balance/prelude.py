"""What every program in this folder's tests starts with. Loads are sleeps, which a crowded machine hardly changes."""

# ruff: noqa: F401
import os
import sys
import threading
import time
from functools import partial

from charmlike import (
    Array,
    ArrayMap,
    Channel,
    Chare,
    CharmlikeError,
    Future,
    Group,
    Reducer,
    charm,
    coro,
    readonlies,
    when,
)


class Worker(Chare):
    def __init__(self):
        self.log = []
        self.moves = 0
        self.open = False

    def do(self, function, *args):
        return function(self, *args)

    @coro
    def do_waiting(self, function, *args):
        return function(self, *args)

    def note(self, item):
        self.log.append(item)
        return item

    @when("self.open")
    def note_when_open(self, item):
        return self.note(item)

    def set(self, **attributes):
        vars(self).update(attributes)

    def get(self, name):
        return getattr(self, name)

    def pe(self):
        return charm.myPe()

    def migrated(self):
        self.moves += 1

    def work(self, seconds):
        if seconds := seconds[self.thisIndex if isinstance(self.thisIndex, int) else self.thisIndex[0]]:
            time.sleep(seconds)

    def sync(self, done):
        self.done = done
        self.AtSync()

    def resumeFromSync(self):
        self.reduce(self.done, charm.myPe(), Reducer.gather)


def ask(proxy, name):
    return proxy.get(name, ret=True).get()


def where(proxy):
    return proxy.pe(ret=True).get()


def balance(array, seconds=None):
    """One round, in which each element first works so long. Returns their PEs."""
    if seconds is not None:
        array.work(seconds)
    done = Future()
    array.sync(done)
    return done.get()


def same(found, expected):
    assert found == expected, f"{found!r:.1000} should be {expected!r:.1000}"


def error_of(function, *args, **keywords):
    try:
        function(*args, **keywords)
    except CharmlikeError as error:
        return str(error)
    raise AssertionError("it raised nothing")


def passed():
    print("passed")
