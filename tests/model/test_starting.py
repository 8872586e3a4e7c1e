"""How a program starts and ends."""

import gzip
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from jobs import needs, run_job, start_job

import charmlike
from charmlike import CharmlikeError, NotThreadedError, charm

TYPED = Path(__file__).with_name("typed_program.py")


def test_the_names_that_programs_import():
    from charmlike.charm import Charm4PyError
    from charmlike.threads import Future
    from charmlike.threads import NotThreadedError as Same

    names = "charm Chare Group Array ArrayMap Channel Future Reducer coro threaded when register readonlies"
    assert set(names.split()) <= set(charmlike.__all__) <= set(dir(charmlike))
    assert (Charm4PyError, Same, Future) == (CharmlikeError, NotThreadedError, charmlike.Future)
    assert charmlike.charm is charm and CharmlikeError("words").message == "words"


def test_a_typed_program_satisfies_mypy():
    needs(subprocess.run([sys.executable, "-c", "import mypy"]).returncode == 0, "mypy")
    command = [sys.executable, "-m", "mypy", "--strict", "--follow-imports=silent", TYPED]
    checked = subprocess.run(command, capture_output=True, text=True, cwd=Path(charmlike.__file__).parents[1])
    assert checked.returncode == 0, checked.stdout


def test_the_typed_program_runs(jobs):
    assert jobs.run(TYPED, pes=3).lines == ["True"]


@pytest.mark.parametrize("size", [None, 3])
def test_the_entry_runs_once_with_the_users_arguments(jobs, size):
    source = """
        import sys
        from charmlike import charm
        def main(args):
            args.append("mutable")
            charm.sleep(0)
            print(charm.myPe(), charm.numPes(), args, "+LBOff" in sys.argv)
        charm.start(main)
        print("start returned")
    """
    result = jobs.run(source, size, ["one", "+LBOff", "--two"])
    assert result.lines == [f"0 {size or 1} ['job.py', 'one', '--two', 'mutable'] True"] and result.stderr == ""


def test_a_main_chare_takes_calls_while_its_constructor_waits(jobs):
    source = """
        from charmlike import *
        class Main(Chare):
            def __init__(self, args):
                self.heard = 0
                Group(Caller, args=[self.thisProxy])
                self.wait("self.heard == 2")
                print(hasattr(self, "thisIndex"), charm.myPe())
            def hear(self):
                self.heard += 1
        class Caller(Chare):
            def __init__(self, main):
                main.hear()
        charm.start(Main)
    """
    assert jobs.run(source).lines == ["False 0"]


@pytest.mark.parametrize(
    ("call", "words"),
    [
        ("charm.start()", "needs a function or a chare class"),
        ("charm.start(dict)", "needs a function or a chare class"),
        ("charm.start(lambda: 0)", "must have one parameter"),
        ("charm.start(lambda a, b: 0)", "must have one parameter"),
        ("charm.start(type('Main', (Chare,), {}))", "must have one parameter"),
        ("charm.start(print, classes=[int])", "not a chare class"),
    ],
)
def test_a_wrong_start_is_reported_once(jobs, call, words):
    report = jobs.run(f"from charmlike import *\n{call}\n", status=1).stderr
    assert report.count("CharmlikeError: ") == 1 and words in report, report


def test_a_program_that_never_starts_is_warned(jobs):
    assert "charm.start" in jobs.run("from charmlike import charm\n").stderr


def test_classes_need_no_registering(jobs):
    module = "from charmlike import Chare\nclass Twin(Chare):\n    def home(self):\n        return __name__\n"
    source = """
        from charmlike import *
        def main(args):
            import first, second
            print([Group(module.Twin).home(ret=True).get() for module in (second, first)])
        charm.start(main, modules=["first"])
    """
    result = jobs.run(source, files={"first.py": module, "second.py": module})
    assert result.lines == ["[['second', 'second'], ['first', 'first']]"]


def test_globals_readonlies_and_strings(jobs):
    source = """
        from charmlike import *
        plain = "everywhere"
        class Reader(Chare):
            def __init__(self):
                self.first = dict(vars(readonlies))
            def read(self):
                return plain, self.first == vars(readonlies), sorted(self.first), readonlies.readers == self.thisProxy
        def main(args):
            global plain
            plain = "PE 0"
            readonlies.readers = Group(Reader)
            readonlies.size, readonlies._private, readonlies.local_ = 1, 2, 3
            charm.sleep(0)
            readonlies.size = 2
            print(*readonlies.readers[1].read(ret=True).get())
            charm.thisProxy.exec("plain = charm.myPe()")
            charm.thisProxy[1].rexec("plain += 10", "__main__")
            print(charm.thisProxy.eval("plain", ret=True).get())
        charm.options.remote_exec = charm.options.quiet = charm.options.local_msg_optim = True
        charm.start(main)
    """
    assert jobs.run(source).lines == ["everywhere True ['readers', 'size'] True", "[0, 11]"]


def test_print_stats_lists_each_sizemethods(jobs):
    source = """
        from charmlike import *
        class Cell(Chare):
            def work(self):
                pass
        def main(args):
            Group(Cell).work()
            charm.thisProxy.printStats()
        charm.start(main)
    """
    output = jobs.run(source).stdout
    assert output.count("Cell.work") == output.count("messages sent") == 2


ENDING = """
    import sys
    from charmlike import *
    class Cell(Chare):
        @coro
        def hang(self):
            try:
                Future().get()
            finally:
                print("unwound")
        @when("False")
        def never(self):
            pass
        def end(self):
            {}
            print("went on")
    def main(args):
        cells = Group(Cell)
        cells.hang()
        cells.never()
        charm.scheduleCallableAfter(print, 100, ["timer"])
        cells[1].end(ret=True).get()
    charm.start(main)
"""


@pytest.mark.parametrize(
    ("statement", "status", "error"),
    [
        ("charm.exit()", 0, ""),
        ("charm.exit(7)", 7, ""),
        ("exit()", 0, ""),
        ("sys.exit(3)", 3, ""),
        ("sys.exit('reason')", 1, "reason\n"),
        ("charm.exit(256)", 1, ""),
        ("return charm.thisProxy[0].exit(4)", 4, ""),
    ],
)
def test_an_exit_anywhere_ends_the_job_and_drops_what_waits(jobs, statement, status, error):
    assert jobs.run(ENDING.format(statement), status=None) == (status, "", error)


def test_work_goes_on_after_the_entry_returns_and_then_the_job_ends(jobs):
    source = """
        from charmlike import *
        class Cell(Chare):
            def hop(self, left):
                if left:
                    charm.scheduleCallableAfter(self.thisProxy[left % 3].hop, 0.03, [left - 1])
                else:
                    charm.startQD(self.thisProxy[1].last)
            def last(self):
                print("last")
        charm.start(lambda args: Group(Cell)[0].hop(4))
    """
    assert jobs.run(source, pes=3) == (0, "last\n", "")


@pytest.mark.parametrize("ending", ["pass", "exit()", "1 / 0"])
def test_files_left_open_are_written(jobs, tmp_path, ending):
    source = f"""
        import gzip
        from charmlike import *
        class Writer(Chare):
            @coro
            def write(self, done):
                global shared
                self.file = open(f"attribute{{self.thisIndex}}", "w")
                self.zipped = gzip.open(f"zipped{{self.thisIndex}}", "wt")
                local = open(f"local{{self.thisIndex}}", "w")
                shared = open(f"global{{self.thisIndex}}", "w")
                for file in (self.file, self.zipped, local, shared):
                    file.write("kept")
                self.reduce(done)
                charm.sleep(0.05 if "{ending}" == "pass" else 60)
        def main(args):
            Group(Writer).write(done := Future())
            done.get()
            {ending}
        charm.start(main)
    """
    jobs.run(source, cwd=tmp_path, status=int(ending == "1 / 0"))
    for pe in range(2):
        assert [(tmp_path / f"{name}{pe}").read_text() for name in ("attribute", "local", "global")] == ["kept"] * 3
        assert gzip.decompress((tmp_path / f"zipped{pe}").read_bytes()) == b"kept"


@pytest.mark.parametrize(("ending", "status"), [("exit()", 0), ("os.kill(os.getpid(), 9)", 137)])
def test_files_that_must_be_closed_are_whole_whatever_holds_them(tmp_path, ending, status):
    source = f"""
        import gzip, os, zipfile
        from charmlike import *
        def zipped(name):
            file = gzip.open(name + ".gz", "wt")
            file.write("kept")
            return file
        def archive(name):
            file = zipfile.ZipFile(name + ".zip", "w")
            file.writestr("member", "kept")
            return file
        class Log:
            def __init__(self, name):
                self.file = gzip.open(name + ".gz", "wt")
            def __del__(self):
                self.file.write("kept")
        class Writer(Chare):
            def __init__(self, name):
                self.files = [zipped(name), archive(name), Log(name + "-log")]
            def time(self):
                charm.scheduleCallableAfter(self.time, 600)
            @coro
            def write(self):
                global shared
                shared = zipped("global"), archive("global"), Log("global-log")
                Writer.file = zipped("class")
                local = [zipped("local")]
                Future().get()
        def main(args):
            Chare(Writer, ["suspended"], 1).write()
            Chare(Writer, ["timer"], 1).time()
            charm.waitQD()
            {ending}
        charm.start(main)
    """
    assert len(run_job(source, 2, cwd=tmp_path, status=status).stderr.splitlines()) == bool(status)
    assert [gzip.decompress(path.read_bytes()) for path in tmp_path.glob("*.gz")] == [b"kept"] * 8
    assert [zipfile.Path(path, "member").read_text() for path in tmp_path.glob("*.zip")] == ["kept"] * 3


def test_a_daemon_thread_may_be_reading_when_the_job_ends():
    source = """
        import gzip, os, threading
        from charmlike import *
        def main(args):
            global zipped
            zipped = gzip.open("zipped", "w")
            reader, writer = os.pipe()
            threading.Thread(target=open(reader, "rb").read, daemon=True).start()
            os.write(writer, bytes(1 << 20))  # more than the pipe holds, so the reading has begun
            exit()
        charm.start(main)
    """
    assert run_job(source, 1) == (0, "", "")


def test_a_pe_whose_method_swallows_the_stop_still_ends_in_order(tmp_path):
    source = """
        import os, time
        from charmlike import *
        class Writer(Chare):
            def write(self, begun):
                self.file = open("data", "w")
                self.file.write("kept")
                try:
                    begun.send()
                    time.sleep(60)
                except:
                    pass
        def main(args):
            Chare(Writer, onPE=1).write(begun := Future())
            begun.get()
            os.kill(os.getpid(), 9)
        charm.start(main)
    """
    run_job(source, 2, cwd=tmp_path, status=137)
    assert (tmp_path / "data").read_text() == "kept"


def test_a_job_on_one_host_opens_no_network_port():
    with start_job("from charmlike import *\ncharm.start(lambda args: (print('up'), charm.sleep(60)))") as job:
        job.wait_for("up")
        assert [port for process in job.processes() for port in process.net_connections("inet")] == []
