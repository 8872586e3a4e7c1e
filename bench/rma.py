"""Windows beside mpi4py's, on two processes: python bench/rma.py [--rounds N] [--mpich MPIEXEC] [one-host] [two-hosts]

It uses `mpiexec.mpich` and `mpiexec.openmpi` from PATH, with this Python's mpi4py. `--mpich` names the `mpiexec` of
another MPICH, such as PyPI's, which has its own `python` beside it. The two hosts are loopback addresses, with MPICH
made to use TCP between them. The status is 1 if a target is missed.
"""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

HERE = Path(__file__).parent
SMALL = ("put", "get", "accumulate", "fetch_and_op", "compare_and_swap", "lock")
# How many times faster than (MPICH, the faster peer) we must be.
TARGETS = dict.fromkeys(SMALL, (8.0, 2.0)) | {"fence": (0, 2.0), "post_wait": (0, 2.0), "hash_insert": (0, 4.0)}
SHARE_OF_MEMCPY = 0.9
MOST_SLOWDOWN_BETWEEN_HOSTS = 1.2
OPEN_MPI = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_pml": "ob1",
    "OMPI_MCA_osc": "sm",  # its quickest on one host
    "OMPI_MCA_btl": "self,vader",
    "OMPI_MCA_oob_tcp_if_include": "lo",
}
OVER_TCP = {"MPIR_CVAR_NOLOCAL": "1", "UCX_TLS": "self,tcp", "FI_PROVIDER": "tcp"}

Command = tuple[list[str], dict[str, str]]
Times = dict[str, float]


def debians_mpich(folder: Path) -> dict[str, str]:
    """Make it the `mpiexec` on PATH, and give its library the name that mpi4py asks for."""
    (folder / "mpiexec").write_text('#!/bin/sh\nexec mpiexec.mpich "$@"\n')
    (folder / "mpiexec").chmod(0o755)
    (folder / "libmpi.so.12").symlink_to(f"/usr/lib/{sysconfig.get_config_var('MULTIARCH')}/libmpich.so.12")
    libraries = {"LD_LIBRARY_PATH": str(folder), "MPI4PY_LIBMPI": "libmpi.so.12"}
    return {"PATH": f"{folder}:{os.environ['PATH']}", "UCX_NET_DEVICES": "lo", "FI_TCP_IFACE": "lo", **libraries}


def ours(*flags: str) -> list[str]:
    return [sys.executable, "-m", "charmlike", "run", "+p2", *flags, str(HERE / "rma_ours.py")]


def theirs(mpiexec: str, python: str = sys.executable) -> list[str]:
    return [mpiexec, "-n", "2", "-bind-to", "core", python, str(HERE / "rma_mpi4py.py")]


def measure(commands: dict[str, Command], where: str, rounds: int) -> dict[str, Times]:
    """By runtime and case, the median over rounds in which they take turns."""
    found: dict[str, list[Times]] = {name: [] for name in commands}
    for _ in range(rounds):
        for name, (words, env) in commands.items():
            done = subprocess.run(
                ["timeout", "40", *words, where], env=os.environ | env, capture_output=True, text=True
            )
            if done.returncode:
                sys.exit(f"{done.stdout}{done.stderr}{name} failed")
            found[name].append(json.loads(done.stdout.splitlines()[-1]))
    return {
        name: {case: statistics.median(run[case] for run in runs) for case in runs[0]} for name, runs in found.items()
    }


def judge(what: str, ratio: float, target: float, missed: list[str], case: str) -> str:
    if ratio < target:
        missed.append(f"{case} ({what})")
    return f"  {ratio:6.2f}x {what}" + (f" (target {target:.2g})" if target else "")


def row(case: str, times: dict[str, Times]) -> str:
    return f"{case:18}" + "".join(f"{own[case]:11.3f}" if case in own else " " * 11 for own in times.values())


def heading(title: str, times: dict[str, Times]) -> None:
    print(f"{title + ', µs':18}" + "".join(f"{name:>11}" for name in times))


def one_host(mpich: Command, rounds: int, missed: list[str]) -> None:
    commands = {"charmlike": (ours("++local"), {}), "MPICH": mpich, "Open MPI": (theirs("mpiexec.openmpi"), OPEN_MPI)}
    times = measure(commands, "one-host", rounds)
    heading("one host", times)
    for case, time in times["charmlike"].items():
        line = row(case, times)
        if case in times["MPICH"]:
            over_mpich, over_faster = TARGETS.get(case, (0, 0))
            line += judge("MPICH", times["MPICH"][case] / time, over_mpich, missed, case)
            line += judge(
                "the faster", min(times["MPICH"][case], times["Open MPI"][case]) / time, over_faster, missed, case
            )
        if copy := times["charmlike"].get(case.replace("put", "memcpy")) if case.startswith("put_") else None:
            line += judge("memcpy", copy / time, SHARE_OF_MEMCPY, missed, case)
        print(line, flush=True)


def two_hosts(env: dict[str, str], rounds: int, missed: list[str]) -> None:
    hosts = ("++hosts", "127.0.0.[2-3]")
    commands = {
        "on MPI": (ours(*hosts, "++transport", "mpi"), env | OVER_TCP),
        "mpi4py": (theirs("mpiexec.mpich"), env | OVER_TCP),
        "on ZeroMQ": (ours(*hosts), {}),
    }
    times = measure(commands, "two-hosts", rounds)
    heading("two hosts", times)
    for case, time in times["mpi4py"].items():
        ratio = time / times["on MPI"][case]
        print(row(case, times) + judge("mpi4py", ratio, 1 / MOST_SLOWDOWN_BETWEEN_HOSTS, missed, case), flush=True)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--mpich", type=Path, metavar="MPIEXEC")
    parser.add_argument("parts", nargs="*", metavar="one-host | two-hosts", default=["one-host", "two-hosts"])
    options = parser.parse_args()
    if lacking := [name for name in ("mpiexec.mpich", "mpiexec.openmpi") if not shutil.which(name)]:
        parser.error(f"this needs {' and '.join(lacking)}")
    missed: list[str] = []
    with tempfile.TemporaryDirectory() as folder:
        env = debians_mpich(Path(folder))
        mpich = theirs("mpiexec.mpich"), env
        if options.mpich:
            mpich = theirs(str(options.mpich), str(options.mpich.with_name("python"))), {}
        if "one-host" in options.parts:
            one_host(mpich, options.rounds, missed)
        if "two-hosts" in options.parts:
            two_hosts(env, options.rounds, missed)
    print(f"Missed: {', '.join(missed)}" if missed else "Every target is met.")
    return bool(missed)


if __name__ == "__main__":
    sys.exit(main())
