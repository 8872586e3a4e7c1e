"""Running the programs of this folder's tests. Each defines `main`, and may use all of prelude.py."""

import textwrap
from pathlib import Path

from jobs import run_job, start_job

PRELUDE = {"prelude.py": Path(__file__).with_name("prelude.py").read_text()}


def program(*parts):
    return "\n".join(["from prelude import *", *map(textwrap.dedent, parts), "charm.start(main)\n"])


def start(source, pes=2, flags="", files=None, **options):
    return start_job(program(source), pes, flags.split(), files=PRELUDE | (files or {}), **options)


def run(source, pes=2, flags="", files=None, **options):
    return run_job(program(source), pes, flags.split(), files=PRELUDE | (files or {}), **options)


def check(source, pes=2, flags="", notices=0, **options):
    """Run a program that ends by calling `passed`, with so many lines of standard error."""
    result = run(source, pes, flags, **options)
    assert result.lines.count("passed") == 1, result
    assert len(result.stderr.splitlines()) == notices, result.stderr
    return result


def failure(source, pes=2, flags="", **options):
    """The report of a job that must fail."""
    return run(source, pes, flags, status=1, **options).stderr
