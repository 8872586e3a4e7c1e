"""What a checkpoint holds, who may take one, and what it refuses to hold."""

from pathlib import Path

import pytest
from balance.programs import check, failure, run
from jobs import run_job

EVERYTHING = Path(__file__).with_name("everything.py")
RESTART = "+restart saved"


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def both_runs(source, first=2, second=2, flags="", notices=0):
    """Check the program, and a restart from the checkpoint that it leaves in `saved`."""
    return check(source, first, flags, cwd="."), check(source, second, f"{RESTART} {flags}", notices, cwd=".")


@pytest.mark.parametrize(("first", "second"), [(3, 3), (1, 4), (4, 1)])
def test_everything_comes_back(first, second):
    assert run_job(EVERYTHING, first, ["saved"], cwd=".").stdout == f"all there on {first} PEs\n"
    restarted = run_job(EVERYTHING, second, RESTART.split(), cwd=".")
    assert restarted.stdout == f"all there on {second} PEs\n"
    assert not restarted.stderr


@pytest.mark.parametrize("resume", ["judge.verify", "lambda: verify(array)", "future"])
def test_the_entry_takes_one_and_a_restart_skips_the_entry(resume):
    first, second = both_runs(f"""
        def verify(array):
            same(ask(array, "log"), [["before"]] * 3)
            passed()

        class Judge(Chare):
            def __init__(self, array):
                self.array = array

            @coro
            def verify(self, after=None):
                if after is not None:
                    after.get()
                verify(self.array)

        def main(args):
            array, future = Array(Worker, 3), Future()
            judge = Chare(Judge, args=[array], onPE=0)
            array.note("before")
            resume = {resume}
            if resume is future:
                judge.verify(future)  # still queued, and so saved
            charm.checkpoint("saved", resume=resume)
            print("the entry went on", os.path.exists("saved/manifest"))
    """)
    assert "the entry went on True" in first.lines and second.lines == ["passed"]


def test_readonlies_set_just_before_are_saved_and_every_chare_is_where_it_was():
    both_runs("""
        def verify():
            same(Group(Worker).do(lambda _: readonlies.size, ret=True).get(), [5] * charm.numPes())
            same(where(readonlies.array), [2, 0, 1, 1, 2, 0])
            passed()

        def main(args):
            readonlies.size, readonlies.array = 5, Array(Worker, 6)
            readonlies.array[0].migrate(2)
            readonlies.array[5].migrate(0)
            charm.checkpoint("saved", verify)
    """, 3, 3)  # fmt: skip


def test_a_method_takes_one_and_all_its_effects_are_saved():
    both_runs("""
        class Taker(Worker):
            def take(self, other):
                charm.checkpoint("saved", resume=self.thisProxy.verify)
                self.other = other
                other.note("after the call")

            @coro
            def verify(self):
                same(ask(self.other, "log"), ["after the call"])
                passed()

        def main(args):
            Chare(Taker, onPE=2).take(Chare(Worker, onPE=1))
    """, 3, 2)  # fmt: skip


def test_a_checkpoint_just_before_the_exit_is_written():
    source = """
        def main(args):
            Chare(Worker, onPE=1).do(lambda self: (charm.checkpoint("saved", passed), charm.exit()))
    """
    run(source, cwd=".")
    check(source, 2, RESTART, cwd=".")


def test_every_element_may_ask_at_once():
    source = """
        def main(args):
            array = Array(Worker, 4)
            array.do(lambda self: charm.checkpoint("saved", partial(print, "resumed", self.thisIndex)))
    """
    assert sorted(run(source, cwd=".").lines) == [f"resumed ({index},)" for index in range(4)]
    assert run(source, 2, RESTART, cwd=".").lines


def test_moves_rounds_and_crashes_at_random_lose_and_repeat_nothing():
    source = """
        import random

        SIZE, STEPS = 7, 120

        class Stepper(Worker):
            def __init__(self, judge):
                super().__init__()
                self.judge, self.steps, self.heard = judge, 0, [0] * SIZE
                self.chance = random.Random(self.thisIndex[0])

            def step(self):
                (index,) = self.thisIndex
                self.steps += 1
                self.thisProxy.hear(index, self.steps)
                self.reduce(self.judge.tally, [0, self.steps], Reducer.max)
                if index % 2:
                    self.reduce(self.judge.tally, [1, self.steps], Reducer.min, readonlies.odd)
                draw = self.chance.random()
                if draw < 0.1:
                    self.migrate(int(draw * 1000) % charm.numPes())
                elif draw < 0.115:
                    charm.checkpoint("saved")
                if index == self.steps // 25 and self.steps % 25 == 20 and not os.path.exists(f"died{index}"):
                    open(f"died{index}", "w").close()
                    os.kill(os.getpid(), 9)
                if self.steps % 10 == 5:
                    self.AtSync()
                elif self.steps < STEPS:
                    self.thisProxy[index].step()

            resumeFromSync = step

            def hear(self, sender, step):
                self.heard[sender] += 1
                same(step, self.heard[sender])

        class Judge(Chare):
            def __init__(self):
                self.counts = [0, 0]

            def tally(self, result):
                self.counts[result[0]] += 1
                same(result[1], self.counts[result[0]])
                if self.counts == [STEPS, STEPS]:
                    passed()

        def main(args):
            array = Array(Stepper, SIZE, args=[Chare(Judge)], useAtSync=True)
            readonlies.odd = array[1::2]
            array.step()
            charm.checkpoint("saved")
    """
    for attempt, pes in enumerate([3, 2, 4, 1, 3]):
        assert (
            "SIGKILL" in run(source, pes, f"+balancer RandCentLB {RESTART * bool(attempt)}", cwd=".", status=137).stderr
        )
    check(source, 2, f"+balancer RandCentLB {RESTART}", cwd=".")


def test_a_restart_whose_answer_only_the_entry_would_read_fails():
    source = """
        def main(args):
            done = Future()
            Chare(Worker, onPE=1).do(lambda self: charm.checkpoint(b"saved", partial(done.send, 42)))
            print(done.get())
    """
    assert run(source, cwd=".").stdout == "42\n"
    assert "nobody has read the future that main was waiting for (job.py, line" in failure(source, 2, RESTART, cwd=".")


@pytest.mark.parametrize("pes", [1, 3])
def test_a_restart_with_nothing_to_do_says_so(pes):
    source = """
        def main(args):
            array = Array(Worker, 3)
            where(array)
            if "queued" in args:
                array[0].do(lambda self: passed())  # on this PE, so it cannot run first
            charm.checkpoint("saved")
    """
    run(source, cwd=".")
    assert "has no resume and no calls to run" in failure(source, pes, RESTART, cwd=".")
    run(source, flags="queued", cwd=".")
    check(source, pes, RESTART, cwd=".")


def test_a_round_still_waits_for_the_end_of_insertion_after_a_restart():
    both_runs("""
        def insert_more(array, done):
            charm.waitQD()
            array.ckInsert(2, useAtSync=True)
            array[2].sync(done)
            array.ckDoneInserting()
            same(len(done.get()), 3)
            passed()

        def main(args):
            array, done = Array(Worker, ndims=1), Future()
            for index in range(2):
                array.ckInsert(index, useAtSync=True)
                array[index].sync(done)
            charm.waitQD()
            charm.checkpoint("saved", partial(insert_more, array, done))
    """, 2, 3)  # fmt: skip


def test_classes_and_reducers_made_in_the_entry_come_back():
    both_runs("""
        def main(args):
            class Local(Worker):
                def give(self, future):
                    self.reduce(future, self.thisIndex[0], Reducer.spread)

            def spread(values):
                return max(values)

            def verify():
                array[1:].give(total)
                same(total.get(), 3)
                passed()

            charm.thisProxy.addReducer(spread, awaitable=True).get()
            array, total = Array(Local, 4), Future()
            array[0].give(total, ret=True).get()
            charm.checkpoint("saved", verify)
    """, 2, 3)  # fmt: skip


def test_an_array_that_is_still_being_filled():
    both_runs("""
        def verify(array, total):
            array.ckInsert(7)
            array[7].do(give, total)
            array.ckDoneInserting()
            same(total.get(), [1, 2, 7])
            passed()

        def give(self, total):
            self.reduce(total, self.thisIndex[0], Reducer.gather)

        def main(args):
            array, total = Array(Worker, ndims=1), Future()
            for index in 1, 2:
                array.ckInsert(index, onPE=2)
                array[index].do(give, total, ret=True).get()
            charm.checkpoint("saved", partial(verify, array, total))
    """, 3, 2)  # fmt: skip


def test_the_priority_of_a_queued_call_and_a_quiescence_callback_are_kept():
    both_runs("""
        class Judge(Worker):
            def take(self):
                for prio in 3, 1, 2:
                    self.thisProxy.note(prio, prio=prio)
                charm.startQD(self.thisProxy.verify)
                charm.checkpoint("saved")

            def verify(self):
                same(self.log, [1, 2, 3])
                passed()

        def main(args):
            Chare(Judge, onPE=1).take()
    """)


def test_loads_are_balanced_after_a_restart_and_pins_hold():
    both_runs("""
        def verify(array):
            before = where(array)
            same(balance(array), before[:1] + [(pe + 1) % charm.numPes() for pe in before[1:]])
            passed()

        def main(args):
            array = Array(Worker, 6, useAtSync=True)
            array[0].setMigratable(False)
            balance(array)
            charm.checkpoint("saved", partial(verify, array))
    """, 2, 3, "+balancer RotateLB")  # fmt: skip


def test_what_cannot_be_saved_fails_the_checkpoint_by_name_and_the_job_goes_on():
    check("""
        def refused(*words):
            text = error_of(charm.checkpoint, "saved", lambda: sys.exit("resumed after a failure"))
            assert all(word in text for word in words), text
            same((sorted(os.listdir("saved")), open("saved/manifest", "rb").read()), readonlies._before)

        def main(args):
            array, sparse = Array(Worker, 2), Array(Worker, ndims=1)
            charm.checkpoint("saved")
            readonlies._before = sorted(os.listdir("saved")), open("saved/manifest", "rb").read()

            waiting = array[1].do_waiting(lambda self: self.wait("self.open"), ret=True)
            where(array)
            refused("Worker[1].do_waiting", "suspended", "PE 1")
            array.set(open=True)
            waiting.get()

            array[1].do(lambda self: self.set(guard=threading.Lock()), ret=True).get()
            refused("'guard'", "Worker[1]")
            array.set(guard=None, awaitable=True).get()

            array[0].do(lambda self: self.set(sum=self.allreduce(1, Reducer.sum)), ret=True).get()
            refused("allreduce over Worker")
            array[1].do_waiting(lambda self: self.allreduce(1, Reducer.sum).get(), ret=True).get()

            sparse[4].note(1)
            refused("Worker[4]", "inserted")
            sparse.ckInsert(4)
            sparse.ckDoneInserting()

            readonlies.guard = threading.Lock()
            refused("readonly", "lock")
            del readonlies.guard

            assert "resume must be" in error_of(charm.checkpoint, "saved", resume=5)
            charm.checkpoint("other")
            charm.scheduleCallableAfter(passed, 60)
            refused("timer", "passed")
            passed()
            charm.exit()
    """, cwd=".")  # fmt: skip


def test_a_broadcast_that_is_still_being_answered_is_saved_or_named():
    source = """
        def main(args):
            array = Array(Worker, 2)
            array[0].set(open=True)
            answers = array.note_when_open(1, ret=True)
            charm.waitQD()
            charm.checkpoint("saved", lambda: (array.set(open=True), answers.get()))
    """
    assert "still being gathered" in failure(source, cwd=".")


@pytest.mark.parametrize("pes", [1, 2])
@pytest.mark.parametrize(
    "start", ["charm.pool.map_async(slowly, range(300))", "[charm.pool.Task(slowly, [n]) for n in range(300)]"]
)
def test_pool_tasks_under_way_fail_it_by_name(start, pes):
    source = f"""
        def slowly(number):
            time.sleep(0.01)

        def main(args):
            charm.pool.map(slowly, range(3))  # the last shift ends before it has seen that no task is left
            charm.checkpoint("idle")
            charm.pool.Task(slowly, [0], ret=True).get()
            charm.checkpoint("idle")
            print("an idle pool is no obstacle", file=sys.stderr)
            results = {start}
            charm.checkpoint("saved")
    """
    report = failure(source, pes)
    assert "no obstacle" in report and "pool" in report.partition("failed")[2]


def test_a_failure_outside_the_entry_ends_the_job():
    report = failure("""
        def main(args):
            Chare(Worker, onPE=1).do(lambda self: (self.set(guard=threading.Lock()), charm.checkpoint("saved")))
    """)
    assert "'guard'" in report and "saved failed" in report


def test_a_failure_reaches_everyone_who_shared_the_checkpoint():
    report = failure("""
        def meet(mine, theirs):
            open(mine, "w").close()
            while not os.path.exists(theirs):
                time.sleep(0.001)

        def take(self):
            self.guard = threading.Lock()
            meet("running", "asking")
            charm.checkpoint("saved")

        def main(args):
            worker = Chare(Worker, onPE=1)
            where(worker)
            worker.do(take)
            meet("asking", "running")
            error_of(charm.checkpoint, "saved")
    """)
    assert "'guard'" in report and "raised nothing" not in report


def test_a_method_that_waits_after_asking_is_named():
    report = failure("""
        def take(self):
            done = Future()
            charm.checkpoint("saved", done)
            done.get()

        def main(args):
            Chare(Worker, onPE=1).do_waiting(take)
    """)
    assert "do_waiting is suspended" in report


def test_a_restart_by_another_program_is_refused():
    run("class Old(Worker): pass\ndef main(args): Array(Old, 2); charm.checkpoint('saved')", cwd=".")
    report = failure("def main(args): pass", 2, RESTART, cwd=".")
    assert "Cannot restart from" in report and "Old" in report
