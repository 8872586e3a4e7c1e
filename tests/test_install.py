"""Installed outside the checkout, the package runs a job and serves the viewer's page."""

import os
import re
import shutil
import subprocess
import sys
import sysconfig
import urllib.request
import venv
from pathlib import Path

import pytest
from jobs import needs, start_command

ROOT = Path(__file__).parent.parent
JOB = """
    import os
    import charmlike
    from charmlike import Chare, Group, charm

    class Member(Chare):
        def where(self):
            return charm.myPe()

    def main(args):
        print(Group(Member).where(ret=True).get(), charmlike.__file__)
        while not os.path.exists("seen"):
            charm.sleep(0.02)
        charm.exit()

    charm.start(main)
"""

pytestmark = pytest.mark.timeout(900)


def call(*command, cwd=None):
    # Unoptimized, the extensions compile several times faster.
    done = subprocess.run(command, cwd=cwd, env={**os.environ, "CFLAGS": "-O0"}, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
    return done.stdout


@pytest.fixture
def source(tmp_path):
    """A copy of the working tree without what git ignores, as a repository of its own."""
    needs(shutil.which("git") and (ROOT / ".git").exists(), "git and a git checkout")
    copy = tmp_path / "source"
    for name in call("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=ROOT).split("\0")[:-1]:
        if os.path.lexists(ROOT / name):
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, copy / name, follow_symlinks=False)
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@localhost", "-c", "commit.gpgsign=false"]
    for step in (["init"], ["add", "--all"], ["commit", "--message", "Test"]):
        call(*git, *step, cwd=copy)
    return copy


def wheel_from_sdist(source, folder):
    call(
        sys.executable, "-c", f"from setuptools.build_meta import build_sdist; build_sdist({str(folder)!r})", cwd=source
    )
    [sdist] = folder.glob("*.tar.gz")
    call(sys.executable, "-m", "pip", "wheel", "--no-deps", "--no-build-isolation", "--no-cache-dir", sdist, cwd=folder)
    [wheel] = folder.glob("*.whl")
    return wheel


def git_url(source, folder):
    return f"git+{source.as_uri()}"


@pytest.mark.parametrize("requirement", [wheel_from_sdist, git_url])
def test_installed_package(requirement, source, tmp_path):
    home = tmp_path / "venv"
    venv.create(home, symlinks=True)
    [packages] = home.glob("lib/python*/site-packages")
    # The dependencies are borrowed. The editable install is not, since .pth files are not followed recursively.
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    options = ["--no-deps", "--no-build-isolation", "--no-cache-dir", "--ignore-installed"]
    call(home / "bin/python", "-m", "pip", "install", *options, requirement(source, tmp_path), cwd=home)
    shutil.rmtree(source)

    assert {path.name.partition("-")[0] for path in packages.iterdir()} == {"charmlike", "borrowed.pth"}
    assert (packages / "charmlike/py.typed").exists()
    with start_command([home / "bin/charmlike", "run", "+p2", "++view", "job.py"], files={"job.py": JOB}) as job:
        job.wait_for(f"[0, 1] {packages}", timeout=60)
        url = re.search(r"http://\S+", job.stdout)[0]
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url, timeout=20) as response:
            page = response.read().decode()
        scripts = [script.name for script in (ROOT / "viz/web/static").glob("*.js")]
        assert scripts
        assert [name for name in scripts if name not in page] == []
        (job.folder / "seen").touch()
        assert job.finish().status == 0
