"""The tutorial's programs print what it says. `...` in its output stands for any text."""

import re
import sys
from pathlib import Path

import pytest
from jobs import CHARMLIKE, run_job, start_command

TUTORIAL = (Path(__file__).parents[1] / "docs" / "tutorial.md").read_text()
EXAMPLES = re.findall(r"```python\n(.*?)```\n\n```console\n\$ (.*?)\n(.*?)```", TUTORIAL, re.DOTALL)
COMMANDS = {"charmlike": CHARMLIKE, "python": [sys.executable]}


def test_every_program_has_a_command():
    assert len(EXAMPLES) == TUTORIAL.count("```python") > 0


@pytest.mark.parametrize(("source", "command", "shown"), EXAMPLES, ids=[example[1] for example in EXAMPLES])
def test_an_example(source, command, shown):
    program, *words = command.split()
    (script,) = (word for word in words if word.endswith(".py"))
    with start_command([*COMMANDS[program], *words], files={script: source}) as job:
        status, output, errors = job.finish()
    assert re.fullmatch(".*".join(map(re.escape, shown.split("..."))), output + errors, re.DOTALL), output + errors
    assert status == bool(errors)


def test_the_readme_program_prints_what_its_comment_says():
    readme = (Path(__file__).parents[1] / "README.md").read_text()
    (source,) = re.findall(r"```python\n(.*?)```", readme, re.DOTALL)
    assert run_job(source).lines == re.findall(r"  # (\S+)$", source, re.MULTILINE)
