"""Chares and marks that many tests of the model use."""

import pytest

from charmlike import Chare, charm, coro


def on_pes(*counts):
    return pytest.mark.parametrize("pes", counts, indirect=True)


def last_pe():
    return charm.numPes() - 1


def results(proxy, function, *args):
    """What `function(chare, *args)` gives on each member, in a coroutine."""
    values = proxy.do(function, *args, ret=True).get()
    for value in values if isinstance(values, list) else ():
        if isinstance(value, Exception):
            raise value
    return values


class Worker(Chare):
    def __init__(self, *args):
        self.args = args
        self.log = []

    @coro
    def do(self, function, *args):
        return function(self, *args)

    def plainly(self, function, *args):
        return function(self, *args)

    def note(self, *items):
        self.log += items or ["nothing"]

    def notes(self):
        return self.log

    def echo(self, value):
        return value

    def index(self):
        return self.thisIndex

    def pe(self):
        return charm.myPe()
