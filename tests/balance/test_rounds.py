"""AtSync, the balancer's flags, and what the default decides."""

import re

import pytest
from balance.programs import check, failure, run

# A strategy that moves nothing, and keeps what it was shown for the entry to look at.
SPY = {
    "spy.py": """
        seen = []

        def watch(loads):
            seen.append(loads)
            return loads.placement

        def listen(loads):
            return watch(loads)

        listen.needs_traffic = True
    """
}


@pytest.mark.parametrize("pes", [1, 3])
def test_a_round_waits_for_every_array_and_then_resumes_each_element_once(pes):
    check("""
        class Ordered(Worker):
            def migrated(self):
                self.log.append("migrated")

            def sync(self, done):
                super().sync(done)
                self.log.append("went on")

            @coro
            def resumeFromSync(self):
                self.log.append("resumed")
                self.allreduce().get()
                super().resumeFromSync()

        def main(args):
            first, second = Array(Ordered, 3, useAtSync=True), Array(Ordered, 3, useAtSync=True)
            bystanders, done = Array(Worker, 3), Future()
            homes = where(first)
            second[0].setMigratable(False)
            same(ask(second, "migratable"), [False, True, True])
            first.sync(done)
            charm.waitQD()
            same(ask(first, "log"), [["went on"]] * 3)
            moved = [(pe + 1) % charm.numPes() for pe in homes]
            same((balance(second), done.get(), where(bystanders)), (homes[:1] + moved[1:], moved, homes))
            story = ["went on", *["migrated"] * (charm.numPes() > 1), "resumed"]
            same(ask(first, "log") + ask(second, "log"), [story] * 3 + [["went on", "resumed"]] + [story] * 2)
            passed()
    """, pes, "+balancer RotateLB +LBSyncResume")  # fmt: skip


@pytest.mark.parametrize("flags", ["", "+balancer RandCentLB"])
def test_at_sync_from_the_constructor_and_from_resume(flags):
    check("""
        class Looper(Worker):
            def __init__(self, done):
                super().__init__()
                self.done, self.turns = done, 0
                self.setMigratable(self.thisIndex[0] > 0)
                self.AtSync()

            def resumeFromSync(self):
                self.turns += 1
                if self.turns < 30:
                    self.AtSync()
                else:
                    self.reduce(self.done, self.turns, Reducer.sum)

        def main(args):
            done = Future()
            array = Array(Looper, 7, args=[done], useAtSync=True)
            same((done.get(), ask(array[0], "moves")), (210, 0))
            passed()
    """, 3, flags)  # fmt: skip


@pytest.mark.parametrize("pe", [0, 1])
def test_an_array_that_is_destroyed_before_it_is_done_inserting_holds_no_round_up(pe):
    check(f"""
        def main(args):
            kept, dropped = Array(Worker, 3, useAtSync=True), Array(Worker, ndims=1)
            dropped.ckInsert(0, onPE={pe}, useAtSync=True)
            where(dropped)
            dropped.ckDestroy()
            same(balance(kept), [1, 2, 0])
            same(balance(kept), [2, 0, 1])
            passed()
    """, 3, "+balancer RotateLB")  # fmt: skip


def test_rounds_follow_insertion_destruction_and_moves():
    check("""
        def main(args):
            array = Array(Worker, ndims=1)
            for index in range(4):
                array.ckInsert(index, onPE=1, useAtSync=True)
            array.ckDoneInserting()
            same(balance(array), [2] * 4)
            done = Future()
            array[:3].sync(done)
            array[0].migrate(0)
            same(where(array), [0, 2, 2, 2])
            array[3].ckDestroy()
            same(done.get(), [1, 0, 0])
            array.ckInsert(9, onPE=1, useAtSync=True)
            array.ckDoneInserting()
            same(balance(array), [2, 1, 1, 2])
            array.ckDestroy()
            same(balance(Array(Worker, 3, useAtSync=True)), [1, 2, 0])
            passed()
    """, 3, "+balancer RotateLB")  # fmt: skip


def test_what_cannot_move_stays_in_every_round_and_is_told_once():
    result = check("""
        def main(args):
            array = Array(Worker, 4, useAtSync=True)
            waiting = array[0].do_waiting(lambda self: self.wait("self.open"), ret=True)
            array[1].do(lambda self: self.set(guard=threading.Lock()))
            for turn in range(3):
                same(balance(array), [0, 0, turn % 2, turn % 2])
            array[0].set(open=True)
            waiting.get()
            same(balance(array), [1, 0, 1, 1])
            passed()
    """, 2, "+balancer RotateLB", notices=2)  # fmt: skip
    assert re.search(r"Worker\[0\] cannot move.*coroutine Worker.do_waiting is suspended", result.stderr)
    assert re.search(r"Worker\[1\] cannot move.*'guard'", result.stderr)


def test_the_balancer_moves_a_chare_again_once_it_can_be_pickled():
    check("""
        def main(args):
            array = Array(Worker, 1, useAtSync=True)
            array.do(lambda self: self.set(file=open(os.devnull, "w")))
            same(balance(array), [0])
            array.do(lambda self: vars(self).pop("file").close())
            assert any(balance(array) == [1] for _ in range(20))
            passed()
    """, 2, "+balancer RotateLB", notices=1)  # fmt: skip


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("array[:3].sync(Future())", "AtSync: 3 of 4 elements called it; missing are Worker[3]"),
        ("Array(Worker, 2, useAtSync=True).sync(Future())", "AtSync: 2 of 6 elements called it; missing are Worker[0]"),
        ("array.sync(Future()); more.ckInsert(0, useAtSync=True); more[0].sync(None)", "waits for ckDoneInserting"),
        ("array[0].sync(None); array[0].sync(None)", "Worker[0] called AtSync again"),
        ("Array(Deaf, 2, useAtSync=True).sync(); array.sync(Future())", "resumeFromSync"),
    ],
)
def test_a_round_that_cannot_end_says_why(body, words):
    assert words in failure(f"""
        class Deaf(Chare):
            def sync(self):
                self.AtSync()

        def main(args):
            array, more = Array(Worker, 4, useAtSync=True), Array(Worker, ndims=1)
            {body}
    """)


LOPSIDED = """
    def main(args):
        same(args, ["job.py"])
        array = Array(Worker, 8, useAtSync=True)
        print(*balance(array, [0.04] * 4 + [0] * 4)[:4])
"""


@pytest.mark.parametrize("name", ["", "greedylb", "HierarchicalLB"])
def test_work_that_starts_on_one_pe_is_shared(name):
    assert sorted(run(LOPSIDED, 2, name and f"+balancer {name}").stdout.split()) == ["0", "0", "1", "1"]


@pytest.mark.parametrize("flags", ["+balancer DummyLB", "+LBOff"])
def test_balancing_can_be_turned_off(flags):
    assert run(LOPSIDED, 2, flags).stdout == "0 0 0 0\n"


def test_debug_levels():
    once, twice = (run(LOPSIDED, 2, f"+LBDebug {level}").stdout for level in (1, 2))
    assert re.match(r"AutoLB round 1: moved 2 of 8 chares .* had (1\.[6-9]|2\.0)\dx the mean", once)
    assert "PE 1: " in twice and "PE 1: " not in once


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("+balancer GredyLB", "Did you mean GreedyLB"),
        ("+balancer nowhere:plan", "No module named 'nowhere'"),
        ("+LBPeriod soon", "+LBPeriod needs a number"),
        ("+balancer bad:astray", "chare 0 is sent to PE 5"),
        ("+balancer bad:broken", 'bad.py", line 2'),
    ],
)
def test_a_wrong_flag_or_strategy_is_reported_once(flags, words):
    bad = {"bad.py": "astray = lambda loads: loads.placement + 5\nbroken = lambda loads: 1 / 0\n"}
    result = run(LOPSIDED, 2, flags, files=bad, status=None)
    assert result.status and result.stderr.count(words) == 1, result.stderr
    assert "/charmlike/" not in result.stderr and "functools" not in result.stderr


def test_help_lists_the_strategies():
    result = run(LOPSIDED, 2, "+balancer help")
    assert result.stdout.count("RotateLB") == 1 and "0 0" not in result.stdout


def test_repeated_balancers_take_turns_and_the_last_stays():
    check("""
        def main(args):
            array = Array(Worker, 3, useAtSync=True)
            same([balance(array) for _ in range(5)], [[1, 2, 0], [1, 2, 0], [2, 2, 2], [0, 0, 0], [1, 1, 1]])
            passed()
    """, 3, "+balancer RotateLB +balancer DummyLB +balancer mine:last +balancer RotateLB",
        files={"mine.py": "def last(loads): return [loads.pes - 1] * len(loads.seconds)"})  # fmt: skip


@pytest.mark.parametrize("flag", ["", "+LBObjOnly"])
def test_what_a_strategy_is_shown(flag):
    check(f"""
        from spy import seen

        def main(args):
            array, group = Array(Worker, 4, useAtSync=True), Group(Worker)
            array[3].setMigratable(False)
            for seconds in [0.1, 0, 0, 0], [0, 0, 0, 0.1]:
                group.work([0, 0.1])
                array[1].do_waiting(lambda self: charm.sleep(0.1), ret=True).get()
                balance(array, seconds)
            first, second = seen
            same([(loads.seconds > 0.09).tolist() for loads in seen], [[1, 0, 0, 0], [0, 0, 0, 1]])
            same(((second.history > 0.09).tolist(), second.movable.tolist()), ([1, 0, 0, 0], [1, 1, 1, 0]))
            same((second.background > 0.09).tolist(), [False, {not flag}])
            same((first.round, second.round, second.traffic), (0, 1, None))
            passed()
    """, 2, f"+balancer spy.watch {flag}", files=SPY)  # fmt: skip


def test_measuring_can_be_switched():
    check("""
        from spy import seen

        def main(args):
            array = Array(Worker, 2, useAtSync=True)
            balance(array, [0.02] * 2)
            charm.thisProxy.LBTurnInstrumentOn()
            balance(array, [0.02] * 2)
            charm.LBTurnInstrumentOff()
            balance(array, [0.02] * 2)
            same([(loads.seconds > 0.015).tolist() for loads in seen], [[0, 0], [1, 1], [0, 1]])
            passed()
    """, 2, "+LBOff +balancer spy:watch", files=SPY)  # fmt: skip


@pytest.mark.parametrize(("flag", "expected"), [("", [(0, 1, 1), (1, 3, 1000), (2, 0, 10)]), ("+LBCommOff", [])])
def test_traffic_counts_calls_and_channel_items(flag, expected):
    check(f"""
        from spy import seen

        def main(args):
            array = Array(Worker, 4, useAtSync=True)
            array[0].do(lambda self: self.thisProxy[1].note(bytes(1000)))
            array[1].do(lambda self: self.thisProxy[3].note(bytes(1_000_000)))
            array[2].do(lambda self: Channel(self, self.thisProxy[0]).send(bytes(10_000)))
            array[0].do(lambda self: self.set(channel=Channel(self, self.thisProxy[2])))
            balance(array)
            balance(array)
            first, second = (sorted((a, b, size // 1000) for a, b, size in zip(*loads.traffic)) for loads in seen)
            same(([edge for edge in first if edge[2]], second), ({expected}, []))
            passed()
    """, 2, f"+balancer spy:listen {flag}", files=SPY)  # fmt: skip


def test_metis_puts_chares_that_talk_together():
    check("""
        def main(args):
            array = Array(Worker, 32, useAtSync=True)
            array.do(lambda self: self.thisProxy[(self.thisIndex[0] + 16) % 32].note(bytes(100_000)))
            pes = balance(array, [0.01] * 32)
            assert sum(pes[index] == pes[index + 16] for index in range(16)) >= 13 and 8 <= sum(pes) <= 24, pes
            passed()
    """, 2, "+balancer MetisLB")  # fmt: skip


def test_a_period_balances_a_program_that_never_calls_at_sync():
    check("""
        def main(args):
            array, singles = Array(Worker, 8), [Chare(Worker, onPE=2) for _ in range(2)]
            array[1].setMigratable(False)
            while where(array[0]) == 0 or where(singles[0]) == where(singles[1]):
                array.work([0.02] * 2 + [0] * 6)
                for single in singles:
                    single.work([0.02])
            same(ask(array[1], "moves"), 0)
            passed()
            charm.exit()
    """, 4, "+LBPeriod 0.1", timeout=15)  # fmt: skip


def test_a_period_keeps_no_job_alive_and_hides_no_deadlock():
    assert "Deadlock" in failure("def main(args): Future().get()", 2, "+LBPeriod 0.001", timeout=10)
    check("def main(args): charm.waitQD(); passed()", 2, "+LBPeriod 100", timeout=10)


def test_a_period_leaves_a_program_with_at_sync_alone():
    check("""
        def main(args):
            array = Array(Worker, 2, useAtSync=True)
            charm.sleep(0.2)
            same((ask(array, "moves"), balance(array)), ([0, 0], [1, 0]))
            passed()
    """, 2, "+LBPeriod 0.02 +balancer RotateLB")  # fmt: skip


def test_the_default_leaves_a_balanced_program_alone():
    check("""
        def main(args):
            array = Array(Worker, 16, useAtSync=True)
            for _ in range(5):
                balance(array, [0.02] * 16)
            assert sum(ask(array, "moves")) <= 2
            passed()
    """)


def test_the_default_does_not_move_what_costs_more_than_it_gains():
    check("""
        import numpy as np

        def main(args):
            array = Array(Worker, 4, useAtSync=True)
            array.do(lambda self: self.set(bulk=np.zeros(1 << 30, np.uint8)))  # never touched, so it takes no memory
            for _ in range(3):
                same(balance(array, [0.003, 0.003, 0, 0]), [0, 0, 1, 1])
            passed()
    """)


@pytest.mark.parametrize("fixed", ["array[0].do(nap)", "group[0].do(nap)"])
def test_the_default_counts_work_that_cannot_move(fixed):
    check(f"""
        def nap(self):
            time.sleep(0.15)

        def main(args):
            array, group = Array(Worker, 6, useAtSync=True), Group(Worker)
            array[0].setMigratable(False)
            for _ in range(3):
                {fixed}
                pes = balance(array, [0, 0.03, 0.03, 0.03, 0.03, 0])
            same(pes[:5], [0, 1, 1, 1, 1])
            passed()
    """)


def test_the_default_gives_a_slow_pe_less():
    check("""
        def main(args):
            array = Array(Worker, 24, useAtSync=True)
            counts = []
            for _ in range(6):
                array.do(lambda self: time.sleep(0.024 if charm.myPe() else 0.008))
                counts.append(sum(balance(array)))
            assert all(5 <= count <= 7 for count in counts[-2:]), counts
            passed()
    """)
