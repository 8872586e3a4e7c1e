"""Real parts for tests, each started once for a run. `.ci/install` installs them.

network  hosts h1, h2 and h3 in namespaces, with ssh and faults: see Network
mpi      each MPI in turn: give a command `mpi.env`, and its `mpiexec` and mpi4py are that MPI's
mpis     the same by name: mpis("mpich"), mpis("openmpi")
slurm    the variables with which sbatch, salloc and srun reach a Slurm with nodes n1 and n2
"""

import os
import shutil
import subprocess
import sysconfig
import tempfile
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

import pytest
from cluster.namespaces import Network
from jobs import needs, wait_until

_SETTINGS = {
    "mpich": {"UCX_TLS": "self,sm,tcp", "UCX_NET_DEVICES": "lo"},
    "openmpi": {
        "OMPI_ALLOW_RUN_AS_ROOT": "1",
        "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
        "OMPI_MCA_rmaps_base_oversubscribe": "1",
        "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
        "OMPI_MCA_pml": "ob1",
        "OMPI_MCA_btl": "self,vader,tcp",
        "OMPI_MCA_btl_tcp_if_include": "lo",
        "OMPI_MCA_oob_tcp_if_include": "lo",
    },
}


class Mpi(NamedTuple):
    name: str
    env: dict  # keeps MPI's traffic on loopback

    def across(self, network):
        """The variables for a job on the hosts of the `network` fixture."""
        subnet = "10.77.0.0/24"
        return self.env | {
            "PATH": f"{network.env['PATH'].split(':')[0]}:{self.env['PATH']}",
            "UCX_TLS": "self,tcp",  # it would take hosts with one kernel for one host
            "UCX_NET_DEVICES": "eth0",
            "OMPI_MCA_btl_tcp_if_include": subnet,
            "OMPI_MCA_oob_tcp_if_include": subnet,
            "OMPI_MCA_rtc": "^hwloc",  # its daemons would share one file of the topology
        }


def _needs_programs(*names):
    missing = [name for name in names if not shutil.which(name)]
    needs(not missing, ", ".join(missing))


@pytest.fixture(scope="session")
def network(tmp_path_factory):
    needs(os.geteuid() == 0, "root")
    _needs_programs("ip", "nft", "ssh", "sshd", "unshare", "nsenter", "vde_switch", "wirefilter")
    needs(subprocess.run(["unshare", "--net", "--mount", "--time", "true"]).returncode == 0, "namespaces")
    with Network(tmp_path_factory.mktemp("network")) as hosts:
        yield hosts


def installed_mpi(name, folder):
    needs(find_spec("mpi4py"), "mpi4py")
    _needs_programs(f"mpiexec.{name}")
    (folder / "mpiexec").write_text(f'#!/bin/sh\nexec mpiexec.{name} "$@"\n')
    (folder / "mpiexec").chmod(0o755)
    env = {"PATH": f"{folder}:{os.environ['PATH']}", **_SETTINGS[name]}
    if name == "mpich":  # Debian has its own name for the library that mpi4py asks for
        (folder / "libmpi.so.12").symlink_to(f"/usr/lib/{sysconfig.get_config_var('MULTIARCH')}/libmpich.so.12")
        env |= {"LD_LIBRARY_PATH": str(folder), "MPI4PY_LIBMPI": "libmpi.so.12"}
    return Mpi(name, env)


@pytest.fixture(scope="session")
def mpis(tmp_path_factory):
    return lambda name: installed_mpi(name, tmp_path_factory.mktemp(name))


@pytest.fixture(scope="session", params=list(_SETTINGS))
def mpi(request, mpis):
    return mpis(request.param)


@pytest.fixture(scope="session")
def slurm():
    needs(os.geteuid() == 0, "root")
    _needs_programs("munged", "slurmctld", "slurmd", "srun")
    with tempfile.TemporaryDirectory(prefix="slurm") as folder:  # a short path, for its sockets' sake
        env = {"SLURM_CONF": f"{folder}/slurm.conf"}

        def ask(*command):
            return subprocess.run(command, env=os.environ | env, capture_output=True, text=True).stdout.split()

        with subprocess.Popen(["bash", Path(__file__).parents[2] / ".ci/slurm", folder]) as daemons:
            try:
                wait_until(Path(folder, "n2.log").exists, 40, "Slurm to start")
                wait_until(lambda: ask("sinfo", "-hNo%t") == ["idle"] * 2, 40, "Slurm's nodes")
                yield env
                ask("scancel", "--partition=main")
                wait_until(lambda: not ask("squeue", "-h"), what="Slurm's jobs to end")
            finally:
                daemons.terminate()
