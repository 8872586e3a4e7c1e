"""Groups in a checkpoint. On another number of PEs no state is lost or counted twice."""

import pytest
from balance.programs import check, failure, run

RESTART = "+restart saved"


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def tally(*methods, bases="Chare", start="self.total = 10", arguments="", more=""):
    """A program that saves a group, and then prints each member's total."""
    return f"""
        class Tally({bases}):
            def __init__(self):
                {start}

            def do(self, function):
                return function(self)

            @when("False")
            def never(self):
                pass

            {f"{chr(10):13}".join(methods)}

        def show(group):
            print(group.do(lambda self: getattr(self, "total", None), ret=True).get())

        def main(args):
            group = Group(Tally{arguments})
            {more}
            charm.waitQD()
            charm.checkpoint("saved", partial(show, group))
    """


MERGE = "def mergeOnRestart(self, other): self.total += other.total"
RESET = "def resetOnRestart(self): self.total = 0"


def test_equal_partial_sums_are_refused_until_the_class_says_what_to_do():
    run(tally(), 3, cwd=".")
    for source, pes, cure in (
        (tally(RESET), 2, "mergeOnRestart(self, other)"),
        (tally(MERGE), 4, "resetOnRestart(self)"),
    ):
        result = run(source, pes, RESTART, cwd=".", status=1)
        assert f"Tally[0] holds state (total), so its group needs 3 PE(s). Or add {cure} to Tally" in result.stderr
        assert not result.stdout
    assert run(tally(), 3, RESTART, cwd=".").stdout == "[10, 10, 10]\n"
    assert run(tally(MERGE), 2, RESTART, cwd=".").stdout == "[20, 10]\n"
    assert run(tally(RESET), 4, RESTART, cwd=".").stdout == "[10, 10, 10, 0]\n"


def test_each_dropped_member_is_merged_once_and_in_order():
    source = tally(MERGE, start="self.total = [self.thisIndex]", more="group[1].do(lambda self: self.ckDestroy())")
    run(source, 6, cwd=".")
    for pes, totals in (3, [[0, 3, 5], [2, 4]]), (1, [[0, 2, 3, 4, 5]]), (6, [[0], [2], [3], [4], [5]]):
        assert run(source, pes, RESTART, cwd=".")[1:] == (f"{totals}\n", "")


@pytest.mark.parametrize(
    "source",
    [
        tally(start="pass"),
        tally(start="self.total, self.seen, self.last, self.owner = 0, {}, None, self.thisProxy[0].do"),
        tally("def __getstate__(self): return {}"),
        tally("def procNum(self, index): return 0"),
    ],
    ids=["no attributes", "empty ones", "none saved", "a map"],
)
def test_a_group_with_nothing_to_lose_restarts_on_any_number(source):
    run(source, 2, cwd=".")
    for pes in 1, 3:
        result = run(source, pes, RESTART, cwd=".")
        assert len(result.stdout.split(",")) == pes and not result.stderr


def test_a_group_whose_constructors_have_not_run_is_made_afresh():
    source = tally(start="self.total = 12 // charm.numPes()").replace("charm.waitQD()", "")
    run(source, 2, cwd=".")
    assert [run(source, pes, RESTART, cwd=".").stdout for pes in (1, 3)] == ["[12]\n", "[4, 4, 4]\n"]


OPEN = "group[{}].do(lambda self: setattr(self, 'channel', Channel(self, group[{}])) or self.channel.send(1))"
REFUSED = {
    "one holds state": (tally(start="self.total = self.thisIndex // 2"), 3, 2, "Tally[2] holds state (total)"),
    "neighbours": (tally(start="self.next = self.thisProxy[1 - self.thisIndex]"), 2, 3, "holds state (next)"),
    "a sole rank": (tally(start="self.rank = self.thisIndex"), 1, 2, "Tally[0] holds state (rank)"),
    "items": (tally(bases="Chare, list", start="self.append(1)"), 2, 1, "holds state (its items)"),
    "no heir": (tally(MERGE, more="group[0].ckDestroy()"), 2, 1, "no member is left to merge it into"),
    "onPEs": (tally(MERGE, arguments=", onPEs=[0, 2]"), 3, 2, "made with onPEs, and needs PE 2"),
    "a call": (tally(MERGE, more="group[2].never()"), 3, 2, "Tally[2] has yet to run never"),
    "an item dropped": (tally(MERGE, more=OPEN.format(0, 1)), 2, 1, "Tally[1] has yet to receive an item"),
    "an item copied": (tally(RESET, more=OPEN.format(1, 0)), 2, 3, "Tally[0] has yet to receive an item"),
    "a reduction": (
        tally(MERGE, more="group[0].do(lambda self: self.reduce(None))"),
        3,
        2,
        "a reduction over Tally is open, so it needs 3 PEs",
    ),
    "a constructor": (
        tally(MERGE, more="group.ckLocalBranch()").replace("charm.waitQD()", ""),
        2,
        1,
        "Tally[1] has yet to run __init__",
    ),
    "a hook fails": (tally("def resetOnRestart(self): 1 / 0"), 1, 2, "Tally[1].resetOnRestart failed:\nTraceback"),
}


@pytest.mark.parametrize(("source", "first", "second", "words"), REFUSED.values(), ids=REFUSED)
def test_a_group_that_needs_its_pes_says_so(source, first, second, words):
    run(source, first, cwd=".", status=None)
    result = run(source, second, RESTART, cwd=".", status=1)
    assert words in result.stderr and not result.stdout, result


@pytest.mark.parametrize("use", ["where(third)", "where(section)", "channel()"])
def test_a_call_to_a_dropped_member_is_an_error(use):
    source = f"""
        class Cache(Worker):
            def mergeOnRestart(self, other):
                pass

        def main(args):
            group = Group(Cache)
            third, section = group[2], group[1:]
            for pe in 0, 2:
                group[pe].do(lambda self: self.set(channel=Channel(self, group[2 - self.thisIndex])), ret=True).get()

            def channel():
                group[0].do(lambda self: self.channel.send(1), ret=True).get()

            charm.waitQD()
            charm.checkpoint("saved", lambda: {use})
    """
    run(source, 3, cwd=".")
    report = failure(source, 2, RESTART, cwd=".", timeout=10)
    assert "Cannot restart" not in report and ("Cache[2]" in report or "PE 2" in report.splitlines()[-1]), report


HOLDERS = """
    class Holder(Chare):
        def hold(self, group):
            self.held = group.ckLocalBranch()

        def holds(self, group):
            return self.held is group.ckLocalBranch()

    class Other(Holder):
        pass
"""


def test_a_member_may_hold_the_member_of_a_later_group():
    source = f"""{HOLDERS}
    def verify(first, second, third):
        same(first.holds(second, ret=True).get() + second.holds(third, ret=True).get(), [True] * 2 * charm.numPes())
        passed()

    def main(args):
        groups = first, second, third = Group(Holder), Group(Holder), Group(Holder)
        charm.wait([first.hold(second, awaitable=True), second.hold(third, awaitable=True)])
        charm.checkpoint("saved", partial(verify, *groups))
    """
    check(source, 2, cwd=".")
    for pes in 1, 2, 3:
        check(source, pes, RESTART, cwd=".")


def test_members_that_hold_each_other_fail_the_checkpoint_and_not_the_restart():
    report = failure(f"""{HOLDERS}
    def main(args):
        one, other = Group(Holder), Group(Other)
        charm.wait([one.hold(other, awaitable=True), other.hold(one, awaitable=True)])
        charm.checkpoint("saved")
    """)
    assert "the groups of Holder and Other hold each other's local branches" in report
