import os
import signal
import subprocess

import psutil
import pytest
from jobs import run_job, start_job
from members import joined

from charmlike.launch import linux

DEAF = "sum(range(10**12))"  # C code, which runs no Python signal handler

# A grandchild that has left the session and its parent, and ignores a polite request.
RUNAWAY = """
    subprocess.run(["sh", "-c", "trap '' TERM; setsid sleep 600 &"], stdout=subprocess.DEVNULL)
    print("ready")
"""


@pytest.mark.parametrize("pes", [None, 2], ids=["plain", "launched"])
@pytest.mark.parametrize(("code", "status"), [(0, 0), (3, 3), (256, 1), (-1, 255)])
def test_exit_status(pes, code, status):
    assert run_job(joined(f"finish({code})"), pes, status=status) == (status, "", "")


@pytest.mark.parametrize("pes", [None, 3], ids=["plain", "launched"])
def test_a_failure_outranks_an_exit_and_shows_once_after_the_output(pes):
    source = """
        member.exit(0)
        print("before", end="")
        member.fail("first", None)
        member.fail("second", None)
        sys.exit(member.leave())
    """
    output = run_job(joined(source), pes, status=1, stderr=subprocess.STDOUT).stdout
    assert output.startswith("before")
    assert (output.count("first"), output.count("second")) == (1, 0)


@pytest.mark.parametrize(
    ("death", "status", "message"),
    [
        ("os.kill(os.getpid(), signal.SIGKILL)", 137, "was killed by SIGKILL"),
        ("import ctypes; ctypes.string_at(0)", 139, "was killed by SIGSEGV"),
        ("os._exit(0)", 1, "ended with status 0 in the middle of the job"),
    ],
)
def test_a_dead_pe_ends_the_job_by_name(death, status, message):
    result = run_job(joined(f"if pe == 1: {death}\nif pe == 2: {DEAF}\ntime.sleep(60)"), pes=3, status=status)
    [line] = result.stderr.splitlines()
    assert line.startswith("charmlike: PE 1 ")
    assert message in line


def test_a_pe_still_in_a_method_unwinds_and_a_deaf_one_is_killed(tmp_path):
    source = f"""
        if pe == 0:
            wait_for("open")
            finish(3)
        if pe == 1:
            file = open("data", "w")
            file.write("buffered")
            touch("open")
            time.sleep(60)
        {DEAF}
    """
    assert run_job(joined(source), pes=3, status=3, cwd=tmp_path).stderr == ""
    assert (tmp_path / "data").read_text() == "buffered"


# PE 0 dies once PE 1 is ready. PE 1 then repeats the agent's request to stop, at the worst moment.
STOPPED_TWICE = """
    import atexit, threading
    from charmlike.launch import wire

    def save():
        member._inbox.feed(wire.encode("stop", 137))
        signal.raise_signal(wire.ATTENTION)
        print("saved")

    def be_stopped():
        touch("ready")
        time.sleep(60)

    class Slow:
        __del__ = staticmethod(be_stopped)

    if pe == 0:
        wait_for("ready")
        os.kill(os.getpid(), signal.SIGKILL)
    {}
"""


@pytest.mark.parametrize("options", [[], ["++hosts", "127.0.0.[2-3]"]], ids=["one-host", "two-hosts"])
@pytest.mark.parametrize(
    "deed",
    [
        "try: be_stopped()\n    finally: save()",
        "atexit.register(save); be_stopped()",
        "atexit.register(save); Slow(); time.sleep(60)",
        "atexit.register(save); threading.Thread(target=time.sleep, args=(600,)).start(); be_stopped()",
    ],
    ids=["finally", "atexit", "finalizer", "thread"],
)
def test_a_pe_that_is_stopped_cleans_up_whole_and_in_silence(deed, options):
    result = run_job(joined(STOPPED_TWICE.format(deed)), args=options, status=137)
    assert result.lines == ["saved"]
    assert len(result.stderr.splitlines()) == 1, result.stderr


def test_a_script_that_has_ended_is_not_stopped_in_its_atexit_handlers():
    source = """
        import atexit, signal
        from charmlike.launch import wire
        atexit.register(lambda: (signal.raise_signal(wire.ATTENTION), print("saved")))
    """
    result = run_job(source, 1)
    assert result.lines == ["saved"]
    assert "Traceback" not in result.stderr


def test_a_thread_does_not_keep_a_script_that_has_failed():
    source = """
        import atexit, threading, time
        atexit.register(print, "saved")
        threading.Thread(target=time.sleep, args=(600,)).start()
        1 / 0
    """
    result = run_job(source, 1, status=1)
    assert result.lines == ["saved"]
    assert result.stderr.count("Traceback") == 1


def test_a_pe_that_has_left_gets_time_for_its_atexit_handlers():
    source = "import atexit; atexit.register(lambda: (time.sleep(2.5), print('saved'))); finish()"
    assert run_job(joined(source)).lines == ["saved"] * 2


@pytest.mark.parametrize("pes", [None, 1], ids=["plain", "launched"])
def test_a_users_thread_does_not_keep_the_job(pes):
    source = """
        import atexit, threading
        atexit.register(print, "saved")
        threading.Thread(target=time.sleep, args=(600,)).start()
        finish()
    """
    assert run_job(joined(source), pes) == (0, "saved\n", "")


@pytest.mark.parametrize("pes", [None, 2], ids=["plain", "launched"])
def test_subprocesses_end_with_the_job(pes):
    assert "ready" in run_job(joined(RUNAWAY + "    finish()"), pes).lines


@pytest.mark.parametrize("victim", ["launcher", "group", "keeper", "plain"])
def test_nothing_outlives_a_sigkill(victim):
    pes = None if victim == "plain" else 2
    with start_job(joined(f"{RUNAWAY}    {DEAF}"), pes) as job:
        job.wait_for("ready", pes or 1)
        assert any(process.name() in ("sleep", "setsid", "sh") for process in job.processes())
        if victim == "group":
            os.killpg(job.pid, signal.SIGKILL)
        elif victim == "keeper":
            psutil.Process(job.pid).children()[0].kill()
        else:
            job.process.kill()
        assert job.finish(linger=5).status != 0


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
@pytest.mark.parametrize("send", [os.kill, os.killpg])
def test_a_signal_ends_the_job(number, send):
    with start_job(joined("print('ready'); time.sleep(60)")) as job:
        job.wait_for("ready", 2)
        send(job.pid, number)
        result = job.finish()
    assert result.status == 128 + number
    assert ("interrupted" if number == signal.SIGINT else number.name) in result.stderr.splitlines()[0]
    assert "Traceback" not in result.stderr


def test_ctrl_c_before_the_start():
    with start_job("import time; print('ready'); time.sleep(60)") as job:
        job.wait_for("ready", 2)
        os.killpg(job.pid, signal.SIGINT)
        result = job.finish()
    assert (result.status, result.stderr) == (130, "charmlike: interrupted\n  PE 0, 1 had not reached charm.start\n")


def test_nohup_is_respected():
    source = joined("print('ready'); wait_for('go'); finish()")
    with start_job(source, preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_IGN)) as job:
        job.wait_for("ready", 2)
        os.killpg(job.pid, signal.SIGHUP)
        (job.folder / "go").touch()
        assert job.finish().status == 0


def test_a_process_is_recognized_while_it_execs():
    mark = f"exec{os.getpid()}"
    for _ in range(30):
        with subprocess.Popen(["env"] * 20 + ["cat"], env={**os.environ, "MARK": mark}, stdin=subprocess.PIPE) as child:
            assert linux.started_with("MARK", mark) == [child.pid]
