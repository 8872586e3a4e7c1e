"""The first thing that a host runs. Its text arrives on standard input, so it imports only the standard library.

It starts Python afresh in the job's folder and environment, since PYTHONPATH and the like are read only at the start.
"""

import ctypes
import json
import os
import shutil
import sys
from typing import NoReturn


def boot(name: str) -> NoReturn:
    def refuse(reason: str) -> NoReturn:
        print("charmlike-refusal", json.dumps([name, reason]), file=sys.stderr)
        sys.exit(2)

    text = input()
    fields = json.loads(text)
    python, folder, setup = fields["starts"][name]
    environment = {**os.environ, **fields["environment"], "PWD": folder}
    try:
        os.chdir(folder)
    except OSError as error:
        refuse(f"cannot enter the folder {folder}: {error.strerror}")
    orders = ctypes.CDLL(None).memfd_create(b"charmlike-orders", 0)  # Python from conda lacks os.memfd_create
    with open(orders, "w", closefd=False) as file:
        file.write(text)
    command = [python, "-P", "-m", fields["module"], name, str(orders)]
    steps = [". ~/.charmrunrc"] if os.path.isfile(os.path.expanduser("~/.charmrunrc")) else []
    steps += [f"{{ {setup}\n}} || {{ echo '++setup failed' >&2; exit 2; }}"] if setup else []
    if steps:
        script = "\n".join(["{", *steps, "} </dev/null", 'exec "$@"'])
        command = [shutil.which("bash") or "/bin/sh", "-c", script, "charmlike", *command]
    os.execve(command[0], command, environment)


if __name__ == "__main__":
    boot(sys.argv[1] if sys.argv[1:] else os.environ["SLURMD_NODENAME"])
