import json
import subprocess
import textwrap

import pytest
from jobs import CHARMLIKE, run_job

PRELUDE = """
import os, random, threading, time, warnings
from functools import partial
import numpy as np
import pytest
from charmlike import *

seen = []

def square(x):
    return x * x

def same(x):
    return x

def where(seconds):
    time.sleep(seconds)
    return charm.myPe()

def note(x):
    seen.append(x)

def inverse(x):
    return 1 / x

@coro
def fibonacci(n):
    return n if n < 2 else sum(charm.pool.map(fibonacci, [n - 1, n - 2]))

class Member(Chare):
    def seen(self):
        return seen

    @coro
    def call(self, function, *args):
        return function(*args)

def all_seen():
    return sorted(x for part in Group(Member).seen(ret=True).get() for x in part)
"""


def run(body, pes=2, definitions="", **options):
    """Run `body` as the entry, with `pool` for `charm.pool`."""
    body = textwrap.indent(textwrap.dedent(body), "    ")
    main = f"def main(args):\n    pool = charm.pool\n{body}\n    print('done')\n    charm.exit()\ncharm.start(main)"
    result = run_job(f"{PRELUDE}\n{textwrap.dedent(definitions)}\n{main}\n", pes, **options)
    assert result.status or "done" in result.lines
    return result


@pytest.mark.parametrize("pes", [1, 3])
def test_every_form_of_call(pes):
    run(
        """
        for count in (0, 1, 2, 7, 5000):
            squares = [x * x for x in range(count)]
            pairs = [(square if x % 2 else str, x) for x in range(count)]
            mixed = [f(x) for f, x in pairs]
            for chunksize in (None, 1, 3, 10**30):
                assert pool.map(square, (x for x in range(count)), chunksize) == squares
                assert pool.map_async(square, range(count), chunksize, allow_nested=True).get() == squares
                assert [f.get() for f in pool.map_async(square, range(count), chunksize, multi_future=True)] == squares
                assert pool.submit(iter(pairs), chunksize) == pool.submit_async(pairs, chunksize).get() == mixed
                assert [f.get() for f in pool.submit_async(pairs, chunksize, multi_future=True)] == mixed
        assert pool.map(same, [None, (1, 2), ()]) == [None, (1, 2), ()]
        assert isinstance(pool.map(same, [ValueError()])[0], ValueError)
        assert pool.Task(divmod, [7, 2], ret=True).get() == (3, 1)
        assert pool.Task(fibonacci, (6,), awaitable=True).get() == 8
        assert pool.Task(note, [1]) is None
        step = 3
        assert pool.map(lambda x: square(x) + step, [1, 2]) == [4, 7]
        assert pool.map(partial(pow, 2), [3]) == [8] and pool.map("a{}".format, [3]) == ["a3"]
        assert pool.submit_async([(partial(fibonacci), 5), (square, 3), (fibonacci, 6)], 2).get() == [5, 9, 8]
        futures = [Future() for _ in range(5)]
        pool.map(lambda future: future.send(4), futures)
        assert [future.get() for future in futures] == [4] * 5
        """,
        pes,
    )


def test_each_task_runs_once_before_quiescence():
    run(
        """
        generator, count = random.Random(5), 0
        for _ in range(600):
            size = generator.choice([1, 2, 5, 50, 2000])
            pool.map_async(note, range(count, count + size), generator.choice([None, 7]), generator.choice([-1, 1, 2]))
            pool.Task(note, [count + size])
            count += size + 1
            if generator.random() < 0.3:
                charm.sleep(0)
        charm.waitQD()
        assert all_seen() == list(range(count))
        """,
        4,
    )


def test_inputs_and_results_are_private_copies():
    definitions = """
        buffer = np.zeros(1000)

        def grow(values):
            values.append(0)
            return len(values)

        def fill(x):
            buffer[:] = x
            return buffer

        def bump(pair):
            pair[0][0] += pair[1]
            return pair[0][0]
    """
    run(
        """
        values = [1]
        future = pool.map_async(grow, [values] * 100)
        task = pool.Task(grow, [values], ret=True)
        values.clear()
        assert future.get() == [2] * 100 and task.get() == 2
        items = list(range(1000))
        future = pool.map_async(square, items)
        items.clear()
        assert future.get() == [x * x for x in range(1000)]
        assert [array[-1] for array in pool.map(fill, range(50))] == list(range(50))

        large = np.ones(1 << 20)  # a copy for every task at once would not fit
        future = pool.map_async(bump, [(large, x) for x in range(100)])
        large[0] = -5
        assert future.get() == [1 + x for x in range(100)]
        """,
        definitions=textwrap.dedent(definitions) + "charm.options.message_memory = 400 << 20",
    )


def test_objects_arrive_as_pickle_would_have_them():
    definitions = """
        import collections, dataclasses, enum, fractions, pickle

        Pair = collections.namedtuple("Pair", "a b")
        Frozen = dataclasses.make_dataclass("Frozen", ["a"], frozen=True, namespace={"__module__": "__main__"})
        Colour = enum.Enum("Colour", "red")

        class Plain: pass
        class Slotted: __slots__ = ("a",)
        class Number(float): pass
        class Row(list): pass
        class Restored:
            def __setstate__(self, state): self.a = -1

        def with_a(value, a):
            value.a = a
            return value
    """
    run(
        """
        values = [Pair(1, "x"), Pair([1], 2**70), Frozen(0.5), Colour.red, fractions.Fraction(1, 3), Plain, Plain()]
        values += [with_a(value, 3) for value in (Plain(), Slotted(), Number(2.5), Row([1]), Restored())]
        for sent, got in zip(values, pool.map(same, values), strict=True):
            expected = pickle.loads(pickle.dumps(sent))
            assert type(got) is type(expected)
            assert pickle.dumps(got) == pickle.dumps(expected), sent
        loop = Plain()
        (got,) = pool.map(same, [with_a(loop, loop)])
        assert got.a is got

        original = square
        assert pool.map(original, [3]) == [9]
        globals()["square"] = same
        assert pool.map(original, [3] * 100) == [9] * 100
        """,
        definitions=definitions,
    )


def test_no_task_waits_behind_a_long_one():
    definitions = """
        def step(x):
            if x == long_one():
                while len(os.listdir("marks")) < 199:
                    time.sleep(0.001)
            else:
                open(f"marks/{x}", "x").close()

        def long_one():
            return int(open("which").read())
    """
    run(
        """
        import pathlib, shutil
        for which in (0, 1, 100, 150):
            pathlib.Path("which").write_text(str(which))
            os.mkdir("marks")
            pool.map(step, range(200))
            shutil.rmtree("marks")

        # Nor for a caller that stays busy.
        pool.Task(os.mkdir, ["a"])
        pool.map_async(os.mkdir, "bcd")
        while not all(map(os.path.exists, "abcd")):
            time.sleep(0.001)
        """,
        definitions=definitions,
    )


def test_every_pe_works_unless_capped():
    definitions = """
        def meet(_):
            open(f"here{charm.myPe()}", "w").close()
            while not all(os.path.exists(f"here{pe}") for pe in range(3)):
                time.sleep(0.001)
            return charm.myPe()
    """
    run(
        """
        assert sorted(pool.map(meet, range(3))) == [0, 1, 2]
        for cap in (1, 2):
            assert len(set(pool.map(where, [0.002] * 30, ncores=cap))) <= cap
        places = pool.map(where, [0.002] * 30, chunksize=10)
        assert all(len(set(places[at : at + 10])) == 1 for at in (0, 10, 20))
        with pytest.warns(RuntimeWarning, match="only 3 PE"):
            assert pool.map(square, [2], ncores=9) == [4]
        """,
        3,
        definitions,
    )


@pytest.mark.parametrize("pes", [1, 3])
def test_nesting_and_many_callers(pes):
    definitions = """
        waiting = most = 0

        @coro
        def leaves(depth):
            global waiting, most
            waiting += 1
            most = max(most, waiting)
            count = sum(charm.pool.map(leaves, [depth - 1] * 2)) if depth else 1
            waiting -= 1
            return count

        @coro
        def descend(n):
            return n and 1 + charm.pool.Task(descend, [n - 1], ret=True).get()
    """
    run(
        """
        assert pool.Task(descend, [3000], ret=True).get() == 3000
        assert pool.map(leaves, [13]) == [2**13]
        assert charm.numPes() > 1 or most < 1000  # about 100, by where shifts end; breadth first, it is 8,191
        assert Array(Member, 12).call(fibonacci, 10, ret=True).get() == [55] * 12
        """,
        pes,
        definitions,
    )


def test_other_messages_are_served_during_a_map():
    run(
        """
        future = pool.map_async(where, [0.001] * 100_000)
        assert Group(Member).call(square, 3, ret=True).get() == [9, 9]
        assert not future.ready()
        """
    )


def test_batches_reach_other_hosts():
    definitions = """
        def pretend_two_hosts():
            from charmlike.pool import Pool

            pe = charm._pe
            pe.layout = pe.layout._replace(hosts=((0, 1), (2, 3)))
            charm._pool = Pool(pe)
    """
    run(
        """
        Group(Member).call(pretend_two_hosts, awaitable=True).get()
        pool = charm.pool
        assert {pe // 2 for pe in pool.map(where, [0.001] * 20)} == {0, 1}
        assert len(set(pool.map(where, [0.001] * 40, ncores=1))) <= 2
        assert {pool.Task(where, [0], ret=True).get() // 2 for _ in range(4)} == {0, 1}
        for chunksize in (None, 7):
            assert pool.map(np.sum, [np.full(600, x) for x in range(999)], chunksize) == list(range(0, 599400, 600))
        assert pool.map(fibonacci, [10, 11]) == [55, 89]
        """,
        4,
        definitions,
    )


def test_a_failure_abandons_its_job_only():
    definitions = """
        def slow_inverse(x):
            note(x)
            time.sleep(0.001)
            return inverse(x)

        def impatient(x):
            return charm.pool.map(square, [x])

        class Fragile:
            def __reduce__(self):
                return inverse, (0,)
    """
    run(
        """
        other = pool.map_async(square, range(100))
        with pytest.raises(ZeroDivisionError) as caught:
            pool.map(slow_inverse, range(20_000))
        trace = caught.value.remote_stacktrace[1]
        assert "return 1 / x" in trace and "in slow_inverse" in trace and ".pyx" not in trace
        charm.waitQD()
        assert len(all_seen()) < 10_000 and other.get()[-1] == 99 * 99

        futures = pool.map_async(inverse, [1, 0, 2], ncores=1, multi_future=True)
        assert futures[0].get() == 1
        for future in futures[1:]:
            pytest.raises(ZeroDivisionError, future.get)
        pytest.raises(ZeroDivisionError, pool.Task(inverse, [0], ret=True).get)
        pytest.raises(CharmlikeError, pool.map, impatient, [1]).match("impatient .* needs the @coro")
        pytest.raises(ArgumentError, pool.map, lambda x: x or threading.Lock(), [1, 0]).match("result.*lock")
        pytest.raises(ArgumentError, pool.Task(threading.Lock, [], ret=True).get).match("result.*lock")
        pytest.raises(ZeroDivisionError, pool.map, same, [Fragile()])
        pytest.raises(ZeroDivisionError, pool.map, lambda _: Fragile(), [1])
        assert pool.map(square, [3]) == [9]
        """,
        definitions=definitions,
    )


def test_mistakes_are_refused_at_the_call():
    run(
        """
        for words, call in {
            "function to call": lambda: pool.map_async(None, [1]),
            "function to call, not 'f'": lambda: pool.Task("f", [1]),
            "function to call, not 2": lambda: pool.submit_async([(note, 1), (2, 2)]),
            "pairs": lambda: pool.submit_async([note]),
            "list or tuple": lambda: pool.Task(note, "ab"),
            "at least 1": lambda: pool.map_async(note, [1], chunksize=0),
            "whole number": lambda: pool.map_async(note, [1], chunksize=1.5),
            "cannot be 0": lambda: pool.map_async(note, [1], ncores=0),
            "lock": lambda: pool.map_async(note, [1, threading.Lock()]),
        }.items():
            pytest.raises(ArgumentError, call).match(words)
        charm.waitQD()
        assert all_seen() == []
        """
    )


@pytest.mark.parametrize(
    "call", ["Task(inverse, [0])", "map_async(inverse, [0])", "map_async(inverse, [0, 0], multi_future=True)"]
)
def test_a_failure_that_nobody_reads_ends_the_job(call):
    result = run(f"pool.{call}\ncharm.sleep(20)", status=1)
    assert result.stderr.count("ZeroDivisionError") == 1
    assert "the pool task inverse" in result.stderr and "return 1 / x" in result.stderr


def test_a_deadlock_in_a_task_is_explained():
    result = run("pool.map(stuck, [1])", definitions="@coro\ndef stuck(x):\n    Future().get()", status=1)
    assert "waits for the result of the pool's map of stuck" in result.stderr
    assert "the pool task stuck on PE" in result.stderr and "Future().get()" in result.stderr


def test_a_used_pool_lets_the_job_end():
    assert run_job("from charmlike import charm\ncharm.start(lambda _: print(charm.pool.map(abs, [-1])))").lines == [
        "[1]"
    ]


def test_time_is_profiled_under_the_function(tmp_path):
    run("pool.map(where, [0.01] * 20)", args=["++record", tmp_path / "profile"])
    report = json.loads(subprocess.check_output([*CHARMLIKE, "report", tmp_path / "profile", "--json"]))
    assert sum(row.get("where", 0) for row in report["per_pe"]) > 0.19
