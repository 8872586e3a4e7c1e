"""Under a low limit of the system's, a job works or says what to change."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from jobs import needs, run_job, start_job

MB = 1 << 20
ONE_THREAD = {"OPENBLAS_NUM_THREADS": "1"}

# Arguments: the megabytes of one array.
WORK = """
    import numpy as np
    from charmlike import Chare, Group, Reducer, charm, coro

    class Member(Chare):
        @coro
        def work(self, array):
            return self.allreduce(int(array[-1]), Reducer.sum).get()

    def main(args):
        array = np.ones(int(args[1]) << 20, np.uint8)
        assert Group(Member).work(array, ret=True).get() == [charm.numPes()] * charm.numPes()
        assert charm.pool.map(abs, [-1, -2]) == [1, 2]
        print("right")

    charm.start(main)
"""

# The receiver is busy while messages of the first size pile up. Afterwards one of the second size is sent.
FLOOD = """
    import os, time
    import numpy as np
    from charmlike import BacklogError, Chare, charm

    class Sink(Chare):
        def hold(self):
            while not os.path.exists("go"):
                time.sleep(0.01)

        def take(self, array):
            return len(array)

    def main(args):
        sink = Chare(Sink, onPE=1)
        charm.awaitCreation(sink)
        held = sink.hold(ret=True)
        array = np.ones(int(args[1]), np.uint8)
        try:
            while True:
                sink.take(array)
        except BacklogError as error:
            print(error)
        open("go", "w").close()
        held.get()
        charm.sleep(0.5)
        charm.waitQD()
        print(sink.take(np.ones(int(args[2]), np.uint8), ret=True).get())

    charm.start(main)
"""


def after(setup, *before):
    """For `through`: run the job in a shell that first runs `setup`."""
    return lambda words: [*before, "bash", "-c", f'{setup} && exec "$@"', "bash", *words]


def assert_advice(result, advice):
    assert result.status != 0
    assert advice in result.stderr
    assert result.stderr.count("\n") < 15 and "charmlike/" not in result.stderr, result.stderr


@pytest.mark.parametrize("limit", ["-v 1000000", "-f 100000", "-n 40", "-Sn 20", "-s 1024", "-l 0"])
def test_a_job_works_within(limit):
    assert run_job(WORK, args=[8], through=after(f"ulimit {limit}"), env=ONE_THREAD).lines == ["right"]


@pytest.mark.parametrize(
    ("limit", "megabytes", "advice"),
    [
        ("-v 1000000", 300, "ulimit -v"),
        ("-f 100000", 200, "ulimit -f"),
        ("-f 100", 1, "ulimit -f"),
        ("-n 24", 1, "ulimit -n"),
    ],
)
def test_a_job_that_does_not_fit_says_what_to_raise(limit, megabytes, advice):
    assert_advice(
        run_job(WORK, args=[megabytes], through=after(f"ulimit {limit}"), env=ONE_THREAD, status=None), advice
    )


@pytest.mark.parametrize(("first", "second"), [(3000, 3000), (MB, MB), (MB, 3000), (3000, 4 * MB), (MB, 40 * MB)])
def test_a_job_goes_on_after_a_flood_has_used_up_its_addresses(first, second):
    refusal, length = run_job(FLOOD, args=[first, second], through=after("ulimit -v 1000000"), env=ONE_THREAD).lines
    assert "ulimit -v" in refusal
    assert int(length) == second


def with_own_mounts(setup):
    needs(os.geteuid() == 0, "root, for a mount namespace")
    return after(setup, "unshare", "--mount", "--propagation", "private")


def test_a_flood_is_refused_at_half_of_a_cgroups_memory():
    # Files stand in for the control group, since containers do not let a test make one.
    limited = with_own_mounts(
        "mount -t tmpfs tmpfs /sys/fs/cgroup && mkdir /sys/fs/cgroup/memory && "
        "echo 400000000 | tee /sys/fs/cgroup/memory.max > /sys/fs/cgroup/memory/memory.limit_in_bytes"
    )
    refusal, length = run_job(FLOOD, args=[MB, 8 * MB], through=limited).lines
    assert "200 MB allowed" in refusal and "message_memory" in refusal
    assert int(length) == 8 * MB


def test_an_array_larger_than_dev_shm():
    small = with_own_mounts("mount -t tmpfs -o size=64m tmpfs /dev/shm")
    assert run_job(WORK, args=[100], through=small).lines == ["right"]


def test_a_user_who_is_not_root():
    needs(os.geteuid() == 0, "root, to become another user")
    # Python and the checkout may be in root's home, so that user may read anything, and has no other privilege.
    nobody = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"]
    reading = ["--inh-caps=+dac_read_search", "--ambient-caps=+dac_read_search"]
    environment = {"HOME": "/nonexistent", "XDG_RUNTIME_DIR": ""}
    result = run_job(WORK, args=[8], through=lambda words: [*nobody, *reading, *words], env=environment)
    assert (result.lines, result.stderr) == (["right"], "")


CHATTER = """
    from charmlike import Chare, Group, charm

    class Talker(Chare):
        def talk(self):
            while True:
                print("line")

    charm.start(lambda args: Group(Talker).talk())
"""


def test_a_job_ends_quietly_when_its_reader_goes():
    with start_job(CHATTER, stdout=subprocess.PIPE) as job:
        assert job.process.stdout.readline() == b"line\n"
        job.process.stdout.close()
        result = job.finish()
    assert (result.status in (141, -13), result.stderr) == (True, "")


def test_a_full_disk_under_the_output_is_named():
    assert_advice(run_job(CHATTER, through=after("exec >/dev/full"), status=None), "No space left")


@pytest.mark.parametrize("closed", ["<&-", ">&-", "2>&-"])
def test_a_closed_standard_stream(closed):
    assert run_job(WORK, args=[1], through=after(f"exec {closed}")).lines == ([] if closed == ">&-" else ["right"])


def test_128_pes_start_finish_a_job_and_end():
    script = Path(__file__).parents[2] / "bench" / "scale.py"
    assert " 128 PEs" in subprocess.check_output([sys.executable, script, "128"], text=True)
