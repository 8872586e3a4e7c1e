import json
import os
import resource
import sys
import sysconfig

import pytest
from jobs import CHARMLIKE, run_job, start_command
from members import joined

from charmlike.launch import launch

FACTS = """
    import json, sys
    print(json.dumps([sys.argv, sys.path, __name__, __file__, sorted(globals()), sys.stdout.encoding]))
"""


def run(command, **options):
    with start_command(command, **options) as job:
        return job.finish()


@pytest.mark.parametrize("program", [["app.py"], ["-m", "app"], ["."]], ids=["script", "module", "folder"])
def test_a_program_sees_what_it_would_under_python(program, tmp_path):
    files = {"app.py": FACTS, "__main__.py": FACTS}
    plain, launched = (
        json.loads(run([*runner, *program, "a b", "-n", "3"], cwd=tmp_path, files=files).stdout)
        for runner in ([sys.executable], [*CHARMLIKE, "run"])
    )
    for facts in (plain, launched):
        facts[4] = [name for name in facts[4] if name != "__annotations__"]
    assert launched == plain


def test_pes_share_the_transport_and_not_their_pages():
    source = """
        print(pe, member.layout.pes, *(os.fstat(fd).st_ino for fd in (member.transport_fd, member.profile_fd)))
        sys.exit(member.leave())
    """
    pes, sizes, transports, pages = zip(*map(str.split, run_job(joined(source), pes=3).lines), strict=True)
    assert (sorted(pes), set(sizes), len(set(transports)), len(set(pages))) == (["0", "1", "2"], {"3"}, 1, 3)


def test_a_wrapper_is_run_as_it_is():
    files = {"job.py": joined("print(pe, os.environ['WRAPPED']); finish(4)")}
    result = run([*CHARMLIKE, "run", "+p2", "env", "WRAPPED=yes", sys.executable, "job.py"], files=files)
    assert (result.status, sorted(result.lines)) == (4, ["0 yes", "1 yes"])


@pytest.mark.parametrize("wrapper", [[], [sys.executable]], ids=["forked", "wrapped"])
def test_a_subprocess_of_a_pe_is_a_job_of_its_own(wrapper):
    files = {
        "inner.py": joined("print('inner', member.layout.pes); finish(7)"),
        "job.py": "import charmlike, subprocess, sys\n"
        "assert subprocess.run([sys.executable, 'inner.py']).returncode == 7\n" + joined("sys.exit(member.leave())"),
    }
    result = run([*CHARMLIKE, "run", "+p2", *wrapper, "job.py"], files=files)
    assert result == (0, "inner 1\ninner 1\n", "")


def test_a_forked_child_cannot_speak_for_its_pe():
    source = """
        if os.fork() == 0:
            member.fail("from the child", None)
            sys.exit(member.leave())
        os.wait()
        finish()
    """
    assert run_job(joined(source)) == (0, "", "")


def test_only_pe_0_has_standard_input():
    result = run_job(joined("print(pe, repr(sys.stdin.read())); sys.exit(member.leave())"), stdin="text")
    assert sorted(result.lines) == ["0 'text'", "1 ''"]


@pytest.mark.parametrize(
    ("chosen", "seen"),
    [({}, "1 1"), ({"OPENBLAS_NUM_THREADS": "3"}, "1 3"), ({"OMP_NUM_THREADS": "3"}, "3 3")],
)
def test_thread_counts(chosen, seen):
    env = {name: None for name in os.environ if name.endswith("_NUM_THREADS")} | chosen
    source = "import os; print(os.environ['OMP_NUM_THREADS'], os.environ['OPENBLAS_NUM_THREADS'])"
    two_cores = sorted(os.sched_getaffinity(0))[:2]
    assert run_job(source, env=env, preexec_fn=lambda: os.sched_setaffinity(0, two_cores)).lines == [seen] * 2


def test_each_pe_draws_its_own_random_numbers():
    source = "import random\nimport numpy.random\nprint(random.random())\nprint(numpy.random.rand())"
    assert len(set(run_job(source, pes=3).lines)) == 6


def test_a_script_can_set_its_environment_before_numpy_loads():
    assert run_job("import sys\nprint('numpy' in sys.modules)\nimport numpy").lines == ["False"] * 2


@pytest.mark.parametrize("name", ["queue", "resource"])
def test_a_users_module_may_share_its_name_with_one_that_the_launcher_uses(name):
    files = {"job.py": f"from {name} import MINE; print(MINE)", f"{name}.py": "MINE = 1"}
    command = os.path.join(sysconfig.get_path("scripts"), "charmlike")
    assert run([command, "run", "+p2", "job.py"], files=files)[:2] == (0, "1\n1\n")


def test_threaded_blas_works_in_every_pe():
    source = "import numpy\nones = numpy.ones((500, 500))\nprint((ones @ ones)[0, 0])"
    assert run_job(source, env={"OMP_NUM_THREADS": "2", "OPENBLAS_NUM_THREADS": "2"}).lines == ["500.0"] * 2


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["run", "+p3", "absent.py"], "cannot run absent.py: No such file"),
        (["run", "+p3", "broken.py"], "SyntaxError"),
        (["run", "+p3", "-m", "absent"], "No module named absent"),
        (["run", "++record", "absent/file", "fine.py"], "cannot record to absent/file"),
        (["run", "++record", "fine.py", "broken.txt"], "would overwrite a Python file"),
        (["run", "fine.py", "++veiw"], "did you mean ++view?"),
        (["rnu", "fine.py"], "did you mean `charmlike run`?"),
        (["+p2", "fine.py"], "`charmlike run +p2 fine.py`"),
    ],
)
def test_a_mistake_gets_one_short_message(arguments, message):
    result = run([*CHARMLIKE, *arguments], files={"broken.py": "def f(\n", "fine.py": "print(1)", "broken.txt": ""})
    assert result.status != 0
    assert result.stdout == ""
    assert result.stderr.count(message) == 1
    assert len(result.stderr.splitlines()) <= 5


@pytest.mark.parametrize(
    ("source", "message"),
    [("import absent", "ModuleNotFoundError"), ("import sys; sys.exit('bad usage')", "bad usage")],
)
def test_an_error_at_the_top_level_shows_once(source, message):
    result = run_job(source, pes=4, status=1)
    assert result.stderr.count(message) == 1
    assert "charmlike" not in result.stderr


def test_the_balancers_are_listed():
    result = run([*CHARMLIKE, "run", "+balancer", "help"])
    assert result.status == 0
    assert "GreedyLB" in result.stdout


def test_a_script_that_never_starts_keeps_its_status():
    assert run_job("import sys; print('hi'); sys.exit(5)", status=5) == (5, "hi\nhi\n", "")


def test_a_pe_that_never_starts_is_an_error():
    source = "import os, sys\ntry:\n    os.mkdir('first')\n    sys.exit()\nexcept FileExistsError:\n    pass\n"
    assert "without calling charm.start" in run_job(source + joined("time.sleep(60)"), status=1).stderr


def test_timeout():
    result = run_job("import time; time.sleep(60)", args=["++timeout", "0.2"], status=124)
    assert "PE 0, 1 did not call charm.start within 0.2 s" in result.stderr


def test_a_low_soft_limit_on_open_files_binds_only_the_pes():
    source = joined("import resource; print(resource.getrlimit(resource.RLIMIT_NOFILE)[0]); sys.exit(member.leave())")
    result = run_job(source, pes=24, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (32, 128)))
    assert result == (0, "32\n" * 24, "")


def test_a_low_hard_limit_on_open_files_is_explained():
    result = run_job("", pes=24, status=2, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64)))
    assert "ulimit -n" in result.stderr


def test_closed_standard_streams():
    run_job(joined("print('lost'); finish(3)"), status=3, preexec_fn=lambda: os.closerange(0, 3))


def test_launching_from_python(tmp_path, capsys):
    (tmp_path / "job.py").write_text("import mine\n" + joined("print('hello'); finish(3)"))
    (tmp_path / "mine.py").touch()
    assert launch(["+p2", str(tmp_path / "job.py")]) == 3
    assert launch(["++veiw"]) == 2
    out, err = capsys.readouterr()
    assert out == "hello\nhello\n"
    assert "++view" in err
