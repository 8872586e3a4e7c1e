import random
import shutil
import subprocess
import time

from jobs import CHARMLIKE, wait_until

from charmlike.jobs import bell


def test_no_job_is_lost_or_run_twice_whenever_the_scheduler_is_killed(queue):
    queue.release()
    names = [f"job{number}" for number in range(8)]
    jobs = [queue.bridge.add_job(["gated.py", name]) for name in names]
    chance, kills = random.Random(8), 0
    while queue.bridge.jobs():
        before = queue.bridge.jobs()
        bell.wake_scheduler(str(queue.state))
        deadline = time.monotonic() + 2
        while queue.bridge.jobs() == before and time.monotonic() < deadline:  # until it is in the middle of things
            time.sleep(0.001)
        time.sleep(chance.choice([0, 0.002, 0.02]))
        kills += queue.kill("charmlike.jobs.scheduler")
    queue("wait", *jobs)
    assert sorted(queue.starts()) == names and kills >= 2


def test_a_running_job_carries_on_and_is_picked_up_again(queue):
    queue("queue", "configure", "--cores", 1)
    first, second = queue.submit("gated.py", "first", 7), queue.submit("gated.py", "second")
    queue.started("first")
    killed = queue.listing()["scheduler"]
    assert killed in [process.pid for process in queue.processes("charmlike.jobs.scheduler")]
    queue.kill("charmlike.jobs.scheduler")
    wait_until(lambda: queue.listing()["scheduler"] not in (None, killed))
    assert [job["state"] for job in queue.listing()["jobs"]] == ["running", "waiting"]
    queue.kill("charmlike.jobs.scheduler")
    queue.release()
    queue.reaches(second, "completed")  # with no command to bring the scheduler back
    queue("wait", first, status=7)
    assert queue.starts() == ["first", "second"]


def test_a_job_whose_shepherd_is_killed_ends_and_is_not_run_again(queue):
    job = queue.submit("gated.py", "once")
    queue.started("once")
    queue.kill("charmlike.jobs.shepherd")
    assert "shepherd was killed" in queue("wait", job, status=1).stderr
    assert queue.starts() == ["once"]


def test_a_start_that_was_cut_short_is_made_again(queue, monkeypatch):
    bridge = queue.bridge
    job, (host,) = bridge.add_job(["gated.py", "once"]), bridge.machine()
    partition = bridge.create_partition({host.name: host.free[0][:1]})
    bridge.boot_partition(partition)
    monkeypatch.setattr(bell, "spawn", lambda *_, **__: None)
    assert bridge.start_job(job, partition) and bridge.job(job).state == "starting"
    queue.release()
    queue("wait", job)
    assert queue.starts() == ["once"] and bridge.partition(partition).state == "free"


def test_a_job_whose_folder_has_gone_fails_and_says_so(queue):
    (folder := queue.folder / "gone").mkdir()
    with queue.bridge.in_charge():
        job = queue.submit("../gated.py", "a", cwd=folder)
        shutil.rmtree(folder)
    assert f"No such file or directory: '{folder}'" in queue("wait", job, status=1).stderr


def test_many_submit_at_once_to_a_queue_that_does_not_exist_yet(queue):
    shutil.rmtree(queue.state)
    queue.release()
    command = [*CHARMLIKE, "submit", "gated.py"]
    submitters = [subprocess.Popen([*command, name], stdout=subprocess.PIPE, text=True) for name in "abcd"]
    jobs = [submitter.communicate()[0].strip() for submitter in submitters]
    assert sorted(jobs) == ["q1", "q2", "q3", "q4"]
    queue("wait", *jobs)
    assert sorted(queue.starts()) == list("abcd")
