"""`migrate`: what goes with a chare, and what keeps one where it is."""

import re

from balance.programs import check, failure


def test_a_chare_moves_whole_and_is_not_constructed_again():
    check("""
        import numpy as np

        built = []

        class Mover(Worker):
            def __init__(self):
                super().__init__()
                built.append(self.thisIndex)
                self.big = np.arange(1_000_000.0)
                self.alias = self.log

        class Knotted(Mover):
            def __init__(self):
                super().__init__()
                self.me, self.method = self, self.note

        def intact(self):
            self.big[0] = 0
            assert self.alias is self.log and self.big.sum() == 499_999_500_000
            assert getattr(self, "me", self) is self and getattr(self, "method", self.note) == self.note
            return charm.myPe(), self.moves, self.log

        def main(args):
            for cls in Mover, Knotted:
                for chare in Array(cls, 1)[0], Chare(cls, onPE=0):
                    for pe in 0, 2, 2, 1:
                        chare.note(pe)
                        chare.migrate(pe)
                    same(chare.do(intact, ret=True).get(), (1, 2, [0, 2, 2, 1]))
            same(Group(Worker).do(lambda _: len(sys.modules["__main__"].built), ret=True).get(), [4, 0, 0])
            passed()
    """, 3)  # fmt: skip


def test_pickling_hooks_are_honoured():
    check("""
        class Hooked(Worker):
            def __init__(self):
                super().__init__()
                self.lock = threading.Lock()

            def __getstate__(self):
                return {"log": self.log}

            def __setstate__(self, state):
                self.log, self.moves, self.lock = state["log"] + ["thawed"], 10, threading.Lock()

        class Slotted(Worker):
            __slots__ = ("extra",)

        def main(args):
            array = Array(Hooked, 2)
            array[0].migrate(1)
            same(ask(array, "log"), [["thawed"], []])
            same([ask(array[0], name) for name in ("moves", "thisIndex", "thisProxy")], [11, (0,), array])
            slotted = Chare(Slotted, onPE=0)
            slotted.do(lambda self: setattr(self, "extra", 5))
            slotted.migrate(1)
            same((ask(slotted, "extra"), where(slotted)), (5, 1))
            passed()
    """)


def test_moving_from_a_constructor_and_from_migrated():
    check("""
        class Restless(Worker):
            def __init__(self, done):
                super().__init__()
                self.done = done
                self.migrate(1)

            def migrated(self):
                self.log.append(charm.myPe())
                if len(self.log) < 4:
                    self.migrate((charm.myPe() + 1) % 3)
                else:
                    self.done(self.log)

        def main(args):
            done = Future()
            Chare(Restless, args=[done], onPE=0)
            same(done.get(), [1, 2, 0, 1])
            passed()
    """, 3)  # fmt: skip


def test_calls_stay_in_order_while_both_ends_move():
    check("""
        class Sender(Worker):
            def send(self, targets, number):
                (targets if number % 3 else targets[0]).note(number)
                if number % 7 == 0:
                    targets[0].migrate(number % 4)
                if number % 5 == 0:
                    self.migrate(number % 4)
                if number < 199:
                    self.thisProxy.send(targets, number + 1)

        def main(args):
            targets = Array(Worker, 2)
            Chare(Sender).send(targets, 0)
            charm.waitQD()
            same(ask(targets, "log"), [list(range(200)), [number for number in range(200) if number % 3]])
            assert ask(targets[0], "moves") > 20
            passed()
    """, 4)  # fmt: skip


def test_held_calls_channels_and_futures_go_along():
    check("""
        def main(args):
            array = Array(Worker, 3)
            held = [array[0].note_when_open(number, ret=True) for number in range(3)]
            everyone = array.note_when_open("all", ret=True)
            array[0].do(lambda self: self.set(channel=Channel(self, self.thisProxy[1]), later=Future(), early=Future()))
            array[0].do(lambda self: (self.channel.send("before it was joined"), self.early.send("early")))
            later = ask(array[0], "later")
            array[0].migrate(2)
            array[1].do(lambda self: self.set(channel=Channel(self, self.thisProxy[0])))
            for number in range(6):
                array[1].do(lambda self, number: self.channel.send(number), number)
                array[number % 2].migrate(number % 3)
            later.send("later")
            array.set(open=True)
            same([future.get() for future in held], [0, 1, 2])
            same(everyone.get(), ["all"] * 3)
            same(ask(array[0], "log"), [0, 1, 2, "all"])
            same(array[0].do_waiting(lambda self: [self.channel.recv() for _ in range(6)], ret=True).get(), [*range(6)])
            same(array[1].do_waiting(lambda self: self.channel.recv(), ret=True).get(), "before it was joined")
            for name in "early", "later":
                same(array[0].do_waiting(lambda self: getattr(self, name).get(), ret=True).get(), name)
            passed()
    """, 3)  # fmt: skip


def test_open_reductions_and_sections_survive():
    check("""
        def give(self, future, section):
            self.reduce(future, self.thisIndex[0], Reducer.gather, section)

        def share(self):
            self.total = self.allreduce(self.thisIndex[0], Reducer.sum)

        def main(args):
            array = Array(Worker, 6)
            odd = array[1::2]
            for target in 2, 0, 1:
                whole, part = Future(), Future()
                for index in range(6):
                    array[index].do(give, whole, None)
                    array[index].do(share)
                    if index % 2:
                        array[index].do(give, part, odd)
                    array[(index * 5) % 6].migrate(target)
                    where(array)
                same((whole.get(), part.get(), where(odd)), ([*range(6)], [1, 3, 5], [target] * 3))
                same(array.do_waiting(lambda self: self.total.get(), ret=True).get(), [15] * 6)
            passed()
    """, 3)  # fmt: skip


def test_a_move_waits_for_a_suspended_coroutine():
    check("""
        def main(args):
            chare = Chare(Worker, onPE=0)
            waiting = chare.do_waiting(lambda self: (self.wait("self.open"), charm.myPe())[1], ret=True)
            chare.migrate(1)
            same(where(chare), 0)
            chare.set(open=True)
            same((waiting.get(), where(chare)), (0, 1))
            passed()
    """)


def test_a_chare_that_cannot_move_stays_intact_and_is_named_once():
    held = "a timer or a thread holds it"
    reasons = {
        **dict.fromkeys(["Lock", "Generator", "File", "Mapped", "Peer"], "its attribute 'thing' cannot be pickled"),
        **dict.fromkeys(["Timer", "Closure", "Partial", "Default", "Thread"], held),
        "Get": "pickling it failed (ZeroDivisionError",
        "Set": "unpickling it failed (ZeroDivisionError",
    }
    result = check("""
        import numpy as np

        later, peers = charm.scheduleCallableAfter, []
        THINGS = {
            "Lock": lambda self: threading.Lock(),
            "Generator": lambda self: [(number for number in range(3))],
            "File": lambda self: open(os.devnull, "w"),
            "Mapped": lambda self: np.memmap(f"mapped{self.thisIndex[0]}", mode="w+", shape=4),
            "Peer": lambda self: peers.append(self) or peers,
            "Timer": lambda self: later(self.note, 60, [1]),
            "Closure": lambda self: later(lambda: self.note(1), 60),
            "Partial": lambda self: later(partial(self.note, 1), 60),
            "Default": lambda self: later(lambda me=self: me.note(1), 60),
            "Thread": lambda self: threading.Thread(target=lambda: (time.sleep(60), self), daemon=True).start(),
        }

        class Stuck(Worker):
            def __init__(self):
                super().__init__()
                self.thing = THINGS[type(self).__name__](self)

        class Get(Worker):
            __getstate__ = lambda self: 1 / 0

        class Set(Worker):
            __setstate__ = lambda self, state: 1 / 0

        def main(args):
            for cls in Get, Set, *(type(name, (Stuck,), {}) for name in THINGS):
                array = Array(cls, 4)
                charm.awaitCreation(array)
                array.note_when_open("held")
                for turn in range(3):
                    array.do(lambda self: self.migrate(1 - charm.myPe()))
                    array.note(turn)
                array.set(open=True)
                same(ask(array, "log"), [[0, 1, 2, "held"]] * 4)
                same((cls, where(array), ask(array, "moves")), (cls, [0, 0, 1, 1], [0] * 4))
            passed()
            charm.exit()
    """, notices=len(reasons))  # fmt: skip
    for name, reason in reasons.items():
        assert re.search(rf"{name}\[\d\] cannot move, and stays on PE \d: {re.escape(reason)}", result.stderr)


def test_views_stay_views_and_a_local_branch_becomes_the_new_pes(tmp_path):
    source = """
        import numpy as np

        def prepare(self, group):
            self.branch = group.ckLocalBranch()
            self.grid, self.columns = np.zeros((4, 4)), np.zeros((300, 400), order="F")
            self.views = [self.grid[1:-1, 1:-1], self.grid.T[0, ::-1], self.columns[5]]
            self.left, self.right = np.split(np.zeros(4), [3])
            self.overlap = self.left[1:]
            self.line = np.zeros(6)
            self.views.append(np.lib.stride_tricks.sliding_window_view(self.line[:3], 2, writeable=True))
            self.views.append(np.asarray(memoryview(self.line)[4:]))

        def write(self, group, value):
            for view in *self.views, self.overlap:
                view.fill(value)
            assert self.branch is group.ckLocalBranch()
            same([array.sum() / value for array in (self.grid, self.columns, self.left, self.right)], [8, 400, 2, 0])
            same(list(self.line / value), [1, 1, 1, 0, 1, 1])

        def verify(chare, group):
            for value, pe in enumerate([1, 0], 2):
                chare.do(write, group, value, ret=True).get()
                chare.migrate(pe)
                same(where(chare), pe)
            passed()

        def main(args):
            group = Group(Worker)
            chare = Chare(Worker, onPE=0)
            chare.do(prepare, group)
            chare.migrate(1)
            chare.do(write, group, 1, ret=True).get()
            charm.checkpoint("saved", partial(verify, chare, group))
    """
    check(source, cwd=tmp_path)
    check(source, 2, "+restart saved", cwd=tmp_path)


def test_a_chare_moves_once_the_obstacle_is_gone_and_a_proxys_timer_follows_it():
    check("""
        def main(args):
            chare, rung = Chare(Worker, onPE=0), Future()
            chare.do(lambda self: self.set(guard=threading.Lock()))
            chare.migrate(1)
            same(where(chare), 0)
            chare.set(guard=None)
            chare.do(lambda self: charm.scheduleCallableAfter(self.thisProxy.do, 0.1, [lambda self: rung(self.moves)]))
            chare.migrate(1)
            same((where(chare), rung.get()), (1, 1))
            passed()
    """, notices=1)  # fmt: skip


def test_a_busy_pe_does_not_freeze_the_others():
    check("""
        def hog(self):
            open("started", "w").close()
            while not os.path.exists("enough"):
                time.sleep(0.01)

        def main(args):
            group, mover = Group(Worker), Chare(Worker, onPE=0)
            where(group)
            group[6].do(hog)
            while not os.path.exists("started"):
                charm.sleep(0.01)
            mover.migrate(1)
            end = time.monotonic() + 0.3
            while time.monotonic() < end:
                same(where(group[:6]), [*range(6)])
            open("enough", "w").close()
            same(where(mover), 1)
            passed()
    """, 7)  # fmt: skip


def test_a_busy_first_pe_does_not_freeze_the_others():
    check("""
        def chatter(self, group):
            Chare(Worker, onPE=1).migrate(2)
            for _ in range(200):
                where(group[2])
            open("enough", "w").close()

        def hog(self):
            while not os.path.exists("enough"):
                time.sleep(0.01)

        def main(args):
            group = Group(Worker)
            where(group)
            group[1].do_waiting(chatter, group)
            hog(None)
            passed()
    """, 3)  # fmt: skip


def test_threads_may_send_while_chares_move():
    check("""
        def pour(array, who, done):
            for number in range(500):
                (array if number % 10 == 0 else array[0]).note((who, number))
                time.sleep(0 if number % 20 else 0.001)
            array[0].do(lambda self: done())

        def main(args):
            array, done = Array(Worker, 2), Future(3)
            Group(Worker).do(lambda self: threading.Thread(target=pour, args=(array, self.thisIndex, done)).start())
            turn = 0
            while not done.ready():
                turn += 1
                array.migrate(turn % 3, awaitable=True).get()
            log = ask(array[0], "log")
            for pe in range(3):
                same([number for who, number in log if who == pe], list(range(500)))
            assert ask(array[0], "moves") > 1
            passed()
    """, 3)  # fmt: skip


def test_a_moved_chare_can_be_destroyed_and_its_array_can_grow():
    check("""
        def main(args):
            array = Array(Worker, ndims=1)
            for index in 0, 5, 2**70:
                array.ckInsert(index, onPE=1)
            array[5].migrate(2)
            array.ckDoneInserting()
            array[2**70].migrate(0)
            array[0].migrate(2)
            array[0].ckDestroy()
            charm.waitQD()
            array.ckInsert(7, onPE=1)
            array.ckDoneInserting()
            total = Future()
            array.do(lambda self: self.reduce(total, (self.thisIndex[0], charm.myPe()), Reducer.gather))
            same(total.get(), [(5, 2), (7, 1), (2**70, 0)])
            assert "destroyed" in error_of(where, array[0])
            passed()
    """, 3)  # fmt: skip


def test_misuse_is_named():
    check("""
        def main(args):
            chare = Chare(Worker)
            assert "PE 2" in error_of(lambda: chare.migrate(2, ret=True).get())
            assert "-1" in error_of(lambda: chare.migrate(-1, ret=True).get())
            assert "cannot move" in error_of(lambda: Group(Worker)[0].migrate(1, ret=True).get())
            assert "useAtSync=True" in error_of(lambda: chare.sync(None, ret=True).get())
            passed()
    """)


def test_an_error_in_migrated_ends_the_job():
    report = failure("""
        class Sick(Worker):
            def migrated(self):
                raise ValueError("travel sickness")

        def main(args):
            Chare(Sick, onPE=0).migrate(1)
    """)
    assert "migrated on PE 1" in report and "travel sickness" in report
