import json
import os
import resource
import stat

import pytest
from jobs import needs, wait_until

from charmlike.jobs import commands

SURROUNDINGS = """
import json, os, sys
from charmlike import charm

def main(args):
    print(json.dumps([os.getcwd(), args[1:], os.environ.get("SECRET"), os.environ.get("FIRST"), os.umask(0)]))
    print("to stderr", file=sys.stderr)
    charm.exit(3)

charm.start(main)
"""


def test_a_nights_work(queue, two_cores):
    first = queue.submit("++timelimit", 600, "gated.py", "first")
    wide = queue.submit("+p2", "++timelimit=100", "gated.py", "wide")
    long = queue.submit("++timelimit", 900, "gated.py", "long")
    short = queue.submit("gated.py", "short", "++timelimit", 300)
    queue.started("short")
    wait_until(lambda: (queue.listing()[first]["utilization"] or 0) > 0.9, 60)
    jobs = queue.listing()
    assert [job["state"] for job in jobs["jobs"]] == ["running", "waiting", "waiting", "running"]
    assert jobs[wide]["expected_start"] == pytest.approx(jobs[first]["started"] + 600, abs=0.01)
    assert jobs[long]["expected_start"] == pytest.approx(jobs[first]["started"] + 700, abs=0.01)
    table = queue("queue").lines
    assert table[0] == "0 of 2 cores free; easy scheduling, compact allocation"
    assert table[2].split()[:3] == [first, "running", "1"] and "%" in table[2] and " in 10 min " in table[4]
    assert json.loads(queue("report", first, "--json").stdout)["live"]
    assert "it is waiting" in queue("top", wide, status=1).stderr

    queue.release()
    queue("wait")
    assert queue.starts()[2:] == ["wide", "long"]
    assert {queue("logs", job).lines[0] for job in (first, short)} == {f"cores [[{core}]]" for core in two_cores}
    assert "gated.py wide  2 PEs" in queue("top", wide).stdout
    (queue.folder / "log").write_text(queue("queue", "export").stdout)
    rows = [row.split() for row in (queue.folder / "log").read_text().splitlines() if row[0] != ";"]
    assert [row[7:11] for row in rows] == [
        [p, s, "-1", "1"] for p, s in zip("1211", ["600", "100", "900", "300"], strict=True)
    ]
    figures = json.loads(queue("queue", "replay", "log", "--json").stdout)
    assert (figures["jobs"], figures["cores"]) == (4, 2)


def test_a_job_runs_as_it_was_submitted_and_keeps_its_secrets(queue):
    queue("queue", "configure", "--cores", 1)
    queue.submit("gated.py", "first", env={"FIRST": "the scheduler inherits this"})
    folder = queue.folder / "a b\udcff"
    folder.mkdir()
    (folder / "app.py").write_text(SURROUNDINGS)
    words = ["--json", "--to", "", "it's $HOME\n", "\udcfe", "++timelimit"]
    options = {"cwd": folder, "env": {"SECRET": "hunter2\udcfd"}, "umask": 0o027}
    job = json.loads(queue.submit("++record", "mine", "--json", "app.py", "++", *words, **options))["id"]
    for path in [queue.state, *queue.state.glob("*")]:
        assert stat.S_IMODE(path.stat().st_mode) & 0o077 == 0, path
    queue.release()
    followed = queue("logs", "--follow", job).lines
    assert sorted(followed) == [json.dumps([str(folder), words, "hunter2\udcfd", None, 0o027]), "to stderr"]
    assert "failed, status 3" in queue("wait", "q1", job, status=3).stderr
    assert os.path.samefile(queue.listing()[job]["recording"], folder / "mine")
    assert queue.bridge.store.execute("SELECT * FROM requests").fetchall() == []


def test_a_job_has_its_own_submitters_limits(queue):
    (queue.folder / "limit.py").write_text("import resource\nprint(resource.getrlimit(resource.RLIMIT_NOFILE)[0])")
    queue("queue", "configure", "--cores", 1)

    def submit(files, *words):
        limits = (files, resource.getrlimit(resource.RLIMIT_NOFILE)[1])
        return queue.submit(*words, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, limits))

    submit(200, "gated.py", "starts the scheduler")
    job = submit(300, "limit.py")
    queue.release()
    assert queue("logs", "--follow", job).lines[0] == "300"


def test_a_request_stored_without_limits_still_runs(queue):
    queue.release()
    with queue.bridge.in_charge():
        job = queue.bridge.add_job(["gated.py", "a"])
        fields = queue.bridge.store.request(job)._asdict()
        del fields["soft_limits"]
        queue.bridge.store.execute("UPDATE requests SET request = ?", [json.dumps(fields)])
    queue("wait", job)


def test_wait_tells_once_of_a_job_that_had_failed_already(queue):
    queue.release()
    queue.reaches(job := queue.submit("gated.py", "early", 3), "failed")
    assert f"job {job}: failed, status 3" in queue("wait", status=3).stderr
    queue("wait")
    queue("wait", job, status=3)


@pytest.mark.parametrize(
    ("deed", "reason"),
    [
        ("Group(Failing).divide(awaitable=True).get()", "ZeroDivisionError: division by zero"),
        ("Future().get()", "nothing can wake one, but <lambda> on PE 0 waits"),
    ],
)
def test_the_reason_for_a_failure_is_its_cause(queue, deed, reason):
    (queue.folder / "app.py").write_text(
        "from charmlike import *\nclass Failing(Chare):\n    def divide(self):\n        1 / 0\n"
        f"charm.start(lambda args: {deed})"
    )
    (end,) = json.loads(queue("wait", "--json", queue.submit("app.py"), status=1).stdout)
    assert reason in end["reason"] and "\n" not in end["reason"]


def test_cancel(queue):
    queue("queue", "configure", "--cores", 1, "--grace", 60)
    running, waiting, last = (queue.submit("gated.py", name) for name in ("running", "waiting", "last"))
    queue.started("running")
    queue("cancel", running, waiting)
    assert queue("logs", running).lines[1:] == ["unwound", "charmlike: the job was cancelled"]
    assert "has not started; it is cancelled" in queue("logs", waiting).stderr
    assert "already ended" in queue("cancel", running).stderr
    queue("cancel", "--all")  # at whatever stage of its start
    ends = json.loads(queue("wait", "--json", running, waiting, last, status=143).stdout)
    assert [job["state"] for job in ends] == ["cancelled"] * 3
    assert "waiting" not in queue.starts() and ends[2]["ended"] - ends[0]["ended"] < 50


def test_a_job_past_its_limit_gets_a_signal_and_a_grace_period_and_is_killed(queue):
    (queue.folder / "stubborn.py").write_text(
        "import signal, time\nfrom charmlike import charm\n"
        "signal.signal(signal.SIGTERM, lambda *_: (time.sleep(1.2), print('saved', flush=True)))\n"
        "def main(args):\n    while True:\n        try: time.sleep(100)\n        except SystemExit: pass\n"
        "charm.start(main)\n"
    )
    queue("queue", "configure", "--grace", 3)
    job = queue.submit("++timelimit", 6, "stubborn.py")
    (end,) = json.loads(queue("wait", "--json", job, status=124).stdout)
    assert end["state"] == "timeout" and end["ended"] - end["started"] >= 9
    output = queue("logs", job).stdout
    assert "main on PE 0 is running" in output and output.endswith("saved\ncharmlike: the time limit of 6 s is up\n")


def test_a_policy_of_the_users_own_and_a_broken_one(queue):
    (queue.folder / "mine.py").write_text(
        "def newest(now, waiting, running, free):\n    return waiting[::-1][:free]\ndef broken(*_):\n    1 / 0\n"
    )
    queue("queue", "configure", "--cores", 1, "--policy", "mine:newest", "--allocation", "spread")
    queue.submit("gated.py", "a", cwd=queue.folder)
    queue.started("a")
    queue.submit("gated.py", "b"), queue.submit("gated.py", "c")
    queue.release("a")
    queue.started("c")
    queue("queue", "configure", "--policy", "mine:broken")
    wait_until(lambda: "mine:broken failed: ZeroDivisionError" in queue("queue").stdout)
    queue.release()
    queue("wait")
    assert queue.starts() == ["a", "c", "b"]
    assert "1 / 0" in (queue.state / "scheduler.log").read_text()
    (queue.state / "scheduler.log").unlink()


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        ("submit +p4096 gated.py", "can never run: it needs 4096 cores and the queue has"),
        ("submit missing.py", "cannot run missing.py"),
        ("submit", "no script"),
        ("submit ++timelimit soon gated.py", "positive number of seconds"),
        ("submit ++interactive", "no terminal"),
        ("submit ++hosts 127.0.0.2 gated.py", "++hosts"),
        ("submit ++record gated.py gated.py", "would overwrite"),
        ("wait q1 s1", "separate commands"),
        ("logs q9", "no job q9"),
        ("wait ../x", "not a job's id"),
        ("queue configure --policy nowhere:f", "cannot import"),
        ("queue configure --allocation tight", "choose compact, spread"),
    ],
)
def test_refusals(queue, capsys, words, complaint):
    command, *arguments = words.split()
    assert commands.main(command, arguments) == 2
    assert complaint in capsys.readouterr().err
    assert queue.bridge.jobs() == [] and queue.bridge.store.note("settings") is None


def test_a_folder_that_others_can_reach_is_refused(queue):
    queue.state.chmod(0o770)
    assert "other users can reach" in queue("submit", "gated.py", "a", status=2).stderr


def test_another_users_queue_is_refused(queue):
    needs(os.geteuid() == 0, "root")
    os.chown(queue.state, 12345, -1)
    assert "belongs to another user" in queue("queue", status=2).stderr


def test_another_version_of_the_database_is_left_alone(queue):
    queue.bridge.store.execute("PRAGMA user_version = 99")
    assert "format version 99" in queue("queue", status=2).stderr
    assert queue.bridge.store.execute("PRAGMA user_version").fetchone() == (99,)


def test_a_long_queue_is_shown_in_part(queue):
    with queue.bridge.in_charge():
        for number in range(45):
            queue.bridge.add_job(["gated.py", f"\x1b[2J{number}"])
        table = queue("queue").stdout
        assert "and 5 more waiting" in table and "\x1b" not in table
        assert len(queue("queue", "--all").lines) == 47
        queue("cancel", "--all")
