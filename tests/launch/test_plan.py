import pytest

from charmlike.launch import linux
from charmlike.launch.options import UsageError, split_runtime_options
from charmlike.launch.plan import parse


@pytest.mark.parametrize(
    "line",
    ["+p4 app.py", "+p 4 app.py", "++p 4 app.py", "-n 4 app.py", "-n4 app.py", "app.py +p4", "++p=4 app.py ++local"],
)
def test_number_of_pes(line):
    plan = parse(line.split())
    assert (plan.pes, plan.command) == (4, ["app.py"])


@pytest.mark.parametrize(
    ("line", "command"),
    [
        ("app.py -n 100 -m x -h --view", "app.py -n 100 -m x -h --view"),
        ("app.py +5 +x +plus ++quiet a", "app.py +5 +x +plus a"),
        ("app.py ++ +p4 ++view ++", "app.py +p4 ++view ++"),
        ("-m package.module a +p2", "-m package.module a"),
        ("+balancer a:f app.py x +balancer DummyLB", "app.py x +balancer a:f +balancer DummyLB"),
        ("+LBOff time python app.py", "time python app.py +LBOff"),
        ("++interactive", "-m charmlike.interactive"),
    ],
)
def test_what_the_program_gets(line, command):
    assert parse(line.split()).command == command.split()


def test_values():
    plan = parse(["++server-port", "8080", "++record", "a b", "app.py", "++timelimit", "0.5"])
    assert (plan.view, plan.port, plan.record, plan.timelimit) == (True, 8080, "a b", 0.5)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("", "no script"),
        ("app.py ++veiw", "did you mean ++view?"),
        ("--view app.py", "did you mean ++view?"),
        ("app.py +view", "did you mean ++view?"),
        ("app.py +balancr GreedyLB", "did you mean +balancer?"),
        ("app.py +lbperiod 1", "did you mean +LBPeriod?"),
        ("app.py +P4", "did you mean +p4?"),
        ("-np 4 app.py", "did you mean +p?"),
        ("app.py ++xyzzy", "unknown option ++xyzzy"),
        ("+p0 app.py", "from 1 to"),
        ("+p-1 app.py", "from 1 to"),
        ("+p4x app.py", "not '4x'"),
        ("+p app.py", "not 'app.py'"),
        ("app.py ++timelimit nan", "positive number"),
        ("app.py ++record", "++record needs a value"),
        ("app.py ++record ++view", "++record needs a value"),
        ("app.py +balancer", "+balancer needs a value"),
        ("app.py +balancer GredyLB", "Did you mean GreedyLB?"),
        ("app.py ++nodelist hosts ++hosts a", "not both"),
        ("app.py ++retries -1", "a number of retries"),
        ("app.py ++transport tcp", "auto, zmq or mpi"),
        ("app.py ++bind 3-1", "a list of cores"),
        ("app.py ++ppn 2", "not supported"),
    ],
)
def test_refusals(line, message):
    with pytest.raises(UsageError) as refusal:
        parse(line.split())
    assert message in str(refusal.value)


def test_runtime_options_leave_the_entrys_arguments():
    argv = ["app.py", "+balancer", "A", "x", "+LBOff", "+balancer", "B", "+5"]
    assert split_runtime_options(argv) == (["app.py", "x", "+5"], {"+balancer": ["A", "B"], "+LBOff": []})


@pytest.mark.parametrize(
    "files",
    [
        {
            "proc/self/cgroup": "0::/job/step\n",
            "sys/fs/cgroup/job/cpu.max": "150000 100000\n",
            "sys/fs/cgroup/job/memory.max": "1000000\n",
            "sys/fs/cgroup/job/step/cpu.max": "max 100000\n",
            "sys/fs/cgroup/job/step/memory.max": "max\n",
        },
        {
            "proc/self/cgroup": "4:memory:/job\n1:cpu,cpuacct:/\n",
            "sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us": "50000\n",
            "sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us": "100000\n",
            "sys/fs/cgroup/memory/job/memory.limit_in_bytes": "1000000\n",
        },
    ],
    ids=["v2", "v1"],
)
def test_cgroup_limits(files, tmp_path):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert (linux.usable_cores(str(tmp_path)), linux.usable_memory(str(tmp_path))) == (1, 1_000_000)
