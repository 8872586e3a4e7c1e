import gzip
import json

import pytest

from charmlike.jobs import commands


def line(number, submitted, run, cores, estimate, given=-1, status=1):
    return f"{number} {submitted} -1 {run} {given} -1 -1 {cores} {estimate} -1 {status} 1 1 -1 -1 -1 -1 -1\n"


# On 4 cores job 2 waits for job 1. Job 3 or job 4 fits into the gap before it, but not both.
JOBS = line(1, 0, 100, 3, 100) + line(2, 10, 50, 4, 60) + line(3, 10, 80, 1, 90) + line(4, 10, 5, 1, 20)
LOG = "; MaxNodes: 1\n; MaxProcs: 4\n" + JOBS


@pytest.fixture
def replay(tmp_path, capsys):
    def run(log, *options):
        (tmp_path / "log").write_bytes(log if isinstance(log, bytes) else log.encode())
        status = commands.main("queue", ["replay", str(tmp_path / "log"), "--json", *options])
        printed = capsys.readouterr()
        return printed.err if status else json.loads(printed.out)

    return run


@pytest.mark.parametrize(
    ("policy", "waits", "makespan"),
    [("fcfs", [0, 90, 140, 140], 230), ("easy", [0, 90, 0, 140], 155), ("shortest", [0, 90, 140, 0], 230)],
)
def test_figures(replay, policy, waits, makespan):
    slowdowns = [max(1, (wait + run) / max(run, 10)) for wait, run in zip(waits, [100, 50, 80, 5], strict=True)]
    figures = replay(LOG, "--policy", policy)
    assert figures["mean_wait"] == sum(waits) / 4
    assert figures["mean_bounded_slowdown"] == pytest.approx(sum(slowdowns) / 4)
    assert figures["utilization"] == pytest.approx(585 / (4 * makespan))


@pytest.mark.parametrize(
    "log",
    [
        gzip.compress(LOG.encode()),
        "\ufeff" + LOG.replace("\n", "\r\n"),
        LOG.replace("\n", "\r"),
        LOG.replace(" ", "\t").replace("\n", " \n\n").upper(),
        b"; Thanks: Kal\xe9\n" + LOG.encode().rstrip() + b" ; a remark",
        "; MaxNodes: 4\n" + "".join(JOBS.splitlines(True)[i] for i in (1, 2, 3, 0)),
        LOG + line(4, 10, 2, 1, 20, status=2),
    ],
    ids=["gzip", "windows", "mac", "tabs", "latin-1", "unsorted", "partial"],
)
def test_a_log_as_people_save_it(replay, log):
    assert replay(log) == replay(LOG)


def test_unknown_requests_are_taken_from_what_the_job_used(replay):
    figures = replay(line(1, 0, 10, -1, -1, given=2) + line(2, 0, 10, -1, -1, given=2), "--cores", "3")
    assert figures["mean_wait"] == 5


def test_skipped_jobs_are_counted(replay):
    figures = replay(LOG + line(5, 20, -1, 1, 10), "--cores", "3")
    assert (figures["jobs"], figures["skipped_too_large"], figures["skipped_never_ran"]) == (3, 1, 1)


@pytest.mark.parametrize(
    ("log", "complaint"),
    [
        (LOG + "5 20 -1\n", "line 7: a job has 18 fields"),
        (LOG + line(5, 20, "1,5", 1, 10), "line 7: could not convert string to float: '1,5'"),
        (LOG + line(5, 20, "nan", 1, 10), "line 7: a number is not finite"),
        (LOG + line(5, 20, 1, 1.5, 10), "line 7: 1.5 is not a whole number"),
        (LOG.encode("utf-16"), "UTF-8"),
        (gzip.compress(LOG.encode())[:-12], "ended before"),
        (JOBS, "--cores"),
        ("; MaxProcs: 4\n", "no job"),
    ],
    ids=["short", "comma", "nan", "fraction", "utf-16", "cut short", "no size", "empty"],
)
def test_a_bad_log(replay, log, complaint):
    assert complaint in replay(log)


def test_a_policy_may_slice_change_and_print_its_jobs(replay, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "untidy_policy.py").write_text(
        "print('loading')\ndef alone(now, waiting, running, free):\n"
        "    print(waiting[:1], running[:1])\n    if not running:\n        yield waiting.pop(0)\n"
    )
    assert replay(LOG, "--policy", "untidy_policy:alone")["makespan"] == 235


def test_a_policy_by_import_path(replay, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "own_policies.py").write_text(
        "def alone(now, waiting, running, free):\n    return [] if running else [waiting[0]]\n"
        "def never(now, waiting, running, free):\n    return []\n"
    )
    assert replay(LOG, "--policy", "own_policies:alone")["makespan"] == 235
    assert "never started 4" in replay(LOG, "--policy", "own_policies:never")
    assert "choose fcfs, easy, shortest" in replay(LOG, "--policy", "eazy")
