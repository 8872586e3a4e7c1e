"""Jobs on two addresses of this machine, which need neither ssh nor root."""

import json
import os
import re
import signal
import subprocess
import sys
import time
from contextlib import suppress

import psutil
import pytest
import zmq
from cluster.programs import CENSUS, CHATTER, pid_of
from jobs import CHARMLIKE, run_job, start_command, start_job, wait_until
from members import joined

import charmlike
from charmlike.launch import wire

HOSTS = ["++hosts", "127.0.0.[2-3]"]
REFUSED = zmq.EVENT_HANDSHAKE_FAILED_AUTH


def test_what_a_pe_is_told():
    source = """
        assert member.exchange(pe * "x") == ["", "x", "xx"]
        assert len(set(member.exchange(member.keys))) == 1 and set(map(len, member.keys)) == {40}
        print(pe, member.transport, member.address, member.layout.hosts)
        finish(3)
    """
    assert sorted(run_job(joined(source), 3, HOSTS, status=3).lines) == [
        f"{pe} zmq 127.0.0.{host} ((0, 1), (2,))" for pe, host in enumerate((2, 2, 3))
    ]


@pytest.mark.parametrize(("args", "hosts"), [([], "2"), (["++local"], "1")])
def test_a_node_list_in_the_folder_is_used(args, hosts):
    assert run_job(CENSUS, 2, args, files={"nodelist": "127.0.0.2\n127.0.0.3\n"}).stdout.split()[0] == hosts


def test_a_remote_shell_gets_a_host_and_one_command():
    files = {"shell": 'echo "$# $1" >>calls; echo Welcome; cd /; exec env -i sh -c "$2"'}
    with start_job(CENSUS, 2, [*HOSTS, "++remote-shell", "sh shell"], files=files) as job:
        assert job.finish()[::2] == (0, "")
        assert sorted((job.folder / "calls").read_text().splitlines()) == ["2 127.0.0.2", "2 127.0.0.3"]


def test_each_host_has_its_own_cores_setup_and_paths(tmp_path):
    first, last = min(os.sched_getaffinity(0)), max(os.sched_getaffinity(0))
    source = joined("print(pe, *os.sched_getaffinity(0), os.environ['TONE'], os.getcwd()[-1]); finish()")
    for name in "ab":
        (tmp_path / name).mkdir()
        (tmp_path / name / "job.py").write_text(source)
    hosts = f"127.0.0.2\n127.0.0.3 ++bind {last} ++pathfix {tmp_path}/a {tmp_path}/b ++setup export TONE=high"
    options = ["++nodelist", "list", "++bind", first]
    result = run_job(source, 2, options, cwd=tmp_path / "a", files={"list": hosts}, env={"TONE": "low"})
    assert sorted(result.lines) == [f"0 {first} low a", f"1 {last} high b"]


@pytest.mark.parametrize("hosts", [[], HOSTS], ids=["one-host", "two-hosts"])
def test_a_core_that_is_not_there_is_refused(hosts):
    assert run_job("", 2, [*hosts, "++bind", "0,8000"], status=None).stderr.count("cannot bind to core") == 1


@pytest.mark.parametrize("words", [["run", "+p2", *HOSTS], ["run"], ["submit"]], ids=["two-hosts", "one-host", "queue"])
def test_a_working_folder_that_has_gone_is_named(words, tmp_path):
    command = ["sh", "-c", 'mkdir gone; cd gone; rmdir ../gone; exec "$@"', "sh", *CHARMLIKE, *words, "-m", "this"]
    with start_command(command, env={"CHARMLIKE_QUEUE": str(tmp_path / "state")}) as job:
        status, _, report = job.finish()
    assert status == 2 and "the working folder no longer exists" in report


def test_input_and_output_pass_whole_however_slow_the_reader():
    source = """
        if pe == 0:
            print(len(sys.stdin.buffer.read()), file=sys.stderr)
        for number in range(40):
            print(str(pe) * 100_000)
        member.exchange(None)
        finish()
    """
    with start_job(joined(source), 2, HOSTS, stdin=b"\xff" * 1_000_000, stdout=subprocess.PIPE) as job:
        wait_until(lambda: job.stderr)
        time.sleep(0.3)
        lines = job.process.stdout.read().split()
        assert job.finish()[::2] == (0, "1000000\n")
    assert sorted(lines) == [b"0" * 100_000] * 40 + [b"1" * 100_000] * 40


def test_a_closed_output_ends_the_job():
    with start_job(joined("while True: print(pe)"), 2, HOSTS, stdout=subprocess.PIPE) as job:
        job.process.stdout.readline()
        job.process.stdout.close()
        assert job.finish()[::2] == (141, "")


def test_an_error_on_every_host_shows_once():
    assert run_job("import absent", 4, HOSTS, status=1).stderr.count("ModuleNotFoundError") == 1


def test_a_pe_that_never_starts_is_named():
    source = "import sys\nif '127.0.0.3' in sys.orig_argv: sys.exit()\n" + joined("time.sleep(60)")
    assert "PE 1 on host 127.0.0.3 ended with status 0 without" in run_job(source, 2, HOSTS, status=1).stderr


def test_a_dead_pe_is_named_once():
    with start_job(CHATTER, 2, HOSTS) as job:
        job.wait_for("running")
        os.kill(pid_of(job, 1), signal.SIGSEGV)
        result = job.finish()
    assert result.status == 139
    assert re.fullmatch(r"charmlike: PE 1 \(process \d+ on host 127.0.0.3\) was killed by SIGSEGV.*\n", result.stderr)


def test_ctrl_c_shows_every_host():
    options = {"preexec_fn": lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)}
    with start_job(CHATTER, 2, ["sum(range(10**12))", *HOSTS], **options) as job:
        job.wait_for("acting")
        os.killpg(job.pid, signal.SIGINT)
        result = job.finish()
    assert result.status == 130
    assert "job.py" in result.stderr
    assert "PE 1 does not answer: it has been in Member.act for" in result.stderr


def test_nothing_outlives_the_launcher():
    with start_job(CHATTER, 2, ["sum(range(10**12))", *HOSTS]) as job:
        job.wait_for("acting")
        job.process.kill()
        job.finish(linger=10)


def test_a_viewer_sees_all_hosts_and_their_stacks():
    from charmlike.viz import client

    with start_job(CHATTER, 2, ["time.sleep(60)", *HOSTS]) as job:
        job.wait_for("acting")
        wait_until(lambda: str(job.pid) in client.job_ids())
        wait_until(lambda: "in act" in client.stack(str(job.pid), 1))
        listed = json.loads(subprocess.check_output([*CHARMLIKE, "ps", "--json"]))
    assert [found["hosts"] for found in listed if found["job"] == str(job.pid)] == [2]


def test_the_head_heeds_no_peer_without_the_jobs_keys():
    with start_job(joined("print(*map(bytes.decode, member.keys)); wait_for('go'); finish()"), 2, HOSTS) as job:
        job.wait_for("\n", 2)
        public, secret = job.stdout.split()[:2]
        assert not any(secret in " ".join(process.cmdline()) for process in job.processes())
        ports = [found.laddr for found in psutil.Process(job.pid).net_connections() if found.status == "LISTEN"]
        assert {address for address, _ in ports} == {"127.0.0.1"}
        with zmq.Context() as context:
            for _, port in ports:
                with context.socket(zmq.DEALER) as stranger, stranger.get_monitor_socket(REFUSED) as events:
                    stranger.curve_publickey, stranger.curve_secretkey = zmq.curve_keypair()
                    stranger.curve_serverkey, stranger.routing_id, stranger.linger = public.encode(), b"7", 0
                    stranger.connect(f"tcp://127.0.0.1:{port}")
                    with suppress(zmq.Again):  # it has been refused already
                        stranger.send(wire.encode("outcome", 5, "heeded"), zmq.DONTWAIT)
                    assert events.poll(20_000)
        (job.folder / "go").touch()
        assert job.finish()[::2] == (0, "")


def test_a_call():
    def main(data):
        print("called", file=sys.stderr)
        if not data:
            raise KeyError("nothing")
        return charmlike.charm.numHosts(), data

    data = os.urandom(3_000_000)
    assert charmlike.run(main, data, pes=2, hosts=["127.0.0.2", "127.0.0.3"]) == (2, data)
    with pytest.raises(KeyError, match="nothing"):
        charmlike.run(main, b"", pes=2, hosts="127.0.0.[2-3]")
