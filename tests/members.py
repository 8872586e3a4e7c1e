"""Programs that join a job without starting a scheduler, so that a test decides every step of each PE."""

import textwrap

_PRELUDE = """\
import os, signal, subprocess, sys, time
from charmlike.launch.pe.member import join

def finish(status=0):
    member.exit(status)
    sys.exit(member.leave())

def wait_for(name):
    while not os.path.exists(name):
        time.sleep(0.005)

def touch(name):
    open(name, "w").close()

member = join()
pe = member.layout.pe
"""


def joined(source):
    return _PRELUDE + textwrap.dedent(source)
