"""The `charm` object and its proxy."""

import sys

import pytest
from model.common import Worker, last_pe, on_pes, results

from charmlike import CharmlikeError, Future, Group, charm


def test_every_pe_knows_its_place(pes):
    def place(_):
        host = charm.myHost()
        neighbours = charm.getHostPes(host)
        assert (charm.getHostFirstPe(host), charm.getHostNumPes(host)) == (neighbours[0], len(neighbours))
        assert charm.getPeHost(charm.myPe()) == host
        return charm.myPe(), charm.numPes(), neighbours[charm.getPeHostRank(charm.myPe())]

    assert results(Group(Worker), place) == [(pe, pes, pe) for pe in range(pes)]
    assert sorted(pe for host in range(charm.numHosts()) for pe in charm.getHostPes(host)) == list(range(pes))
    for ask in (charm.getPeHost, charm.getHostPes):
        with pytest.raises(CharmlikeError, match="there is no"):
            ask(pes)


@on_pes(5)
@pytest.mark.parametrize(("root", "among"), [(0, None), (3, None), (4, [4, 0, 2]), (1, [1])])
@pytest.mark.parametrize("bfactor", [1, 2, 4])
def test_trees_span_their_pes(pes, root, among, bfactor):
    def below(pe, parent):
        above, children = charm.getTopoTreeEdges(pe, root, among, bfactor)
        assert above == parent and len(children) <= bfactor
        return [pe, *(found for child in children for found in below(child, pe))]

    everyone = among or list(range(pes))
    assert sorted(below(root, None)) == sorted(everyone)
    subtrees = charm.getTopoSubtrees(root, everyone, bfactor)
    assert sorted([root, *(pe for subtree in subtrees for pe in subtree)]) == sorted(everyone)


def test_the_proxy_of_charm_is_a_group(pes):
    assert charm.thisProxy.myPe(ret=True).get() == list(range(pes))
    assert charm.thisProxy[::2].myPe(ret=True).get() == list(range(0, pes, 2))
    assert results(Group(Worker), lambda _: charm.thisProxy[0].myPe(ret=True).get()) == [0] * pes


def test_measuring_can_be_switched(pes):
    assert charm.LBTurnInstrumentOff() is charm.LBTurnInstrumentOn() is None
    assert charm.thisProxy.LBTurnInstrumentOff(ret=True).get() == [None] * pes
    assert charm.thisProxy.LBTurnInstrumentOn(ret=True).get() == [None] * pes


def test_globals_change_only_where_they_are_sent(pes):
    def read(_, module):
        return getattr(sys.modules[module], "shared", None)

    group = Group(Worker)
    value = [group, 1]
    charm.thisProxy[last_pe()].updateGlobals({"shared": 0}, awaitable=True).get()
    assert results(group, read, "__main__") == [None] * last_pe() + [0]
    charm.thisProxy.updateGlobals({"shared": value}, module_name=Worker.__module__, ret=True).get()
    assert results(group, read, Worker.__module__) == [value] * pes
    assert read(None, Worker.__module__) is not value


def test_create_array_by_proxy(pes):
    told = Future()
    array = charm.thisProxy[last_pe()].createArray(Worker, (1, 2), args=[5], cb=told, ret=True).get()
    assert told.get() == array and results(array, lambda self: self.args) == [(5,), (5,)]


@pytest.mark.parametrize("method", ["exec", "rexec", "eval"])
def test_strings_do_not_run_by_default(pes, method):
    with pytest.raises(CharmlikeError, match="remote_exec"):
        getattr(charm.thisProxy, method)("1", awaitable=True).get()


def test_a_misspelt_option_is_refused():
    with pytest.raises(CharmlikeError, match="did you mean 'remote_exec'"):
        charm.options.remote_exce = True


def test_before_the_start():
    assert charm.myPe() == charm.numPes() == -1
    for use in (Future, lambda: Group(Worker), charm.waitQD, charm.numHosts, lambda: charm.thisProxy):
        with pytest.raises(CharmlikeError, match=r"charm\.start"):
            use()
