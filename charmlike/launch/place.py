"""What all the PEs of a host are told about their job."""

from typing import NamedTuple

Keys = tuple[bytes, bytes]  # the job's public and secret CURVE key, in Z85


class Place(NamedTuple):
    job_id: str
    hosts: tuple[tuple[int, ...], ...]  # the PEs of each host
    host_names: tuple[str, ...]
    transport: str = "shm"  # between hosts, "zmq" or "mpi"
    address: str = "127.0.0.1"  # where this host listens
    keys: Keys = (b"", b"")  # a job on one host needs none
