"""The ZeroMQ sockets of one PE, and every option that they depend on."""

import resource

import zmq

from charmlike.runtime.errors import LinkError
from charmlike.runtime.transport.zeromq import LARGEST_FRAME

# The kernel answers for a PE however busy it is, and ZeroMQ's own thread keeps reading, so silence means a broken path.
SILENCE_MS = 7000
BROKEN = (
    zmq.EVENT_CLOSED
    | zmq.EVENT_DISCONNECTED
    | zmq.EVENT_HANDSHAKE_FAILED_AUTH
    | zmq.EVENT_HANDSHAKE_FAILED_PROTOCOL
    | zmq.EVENT_HANDSHAKE_FAILED_NO_DETAIL
)


class Sockets:
    """Listens on `address`. `keys` are the job's public and secret key, in Z85; both ends of a connection use them."""

    def __init__(self, address: str, keys: tuple[bytes, bytes], pes: int) -> None:
        allow_descriptors(2 * pes)
        self.public_key, self.secret_key = keys
        self.context = zmq.Context()
        # With no handler in place, CURVE would admit any client. The wire answers it.
        self.gate = self.context.socket(zmq.REP)
        self.gate.bind("inproc://zeromq.zap.01")

        self.incoming = self.router(address)
        self.incoming.curve_server = True
        self.incoming.zap_domain = b"charmlike"
        self.incoming.backlog = max(pes, 100)
        try:
            self.incoming.bind(f"tcp://[{address}]:*" if ":" in address else f"tcp://{address}:*")
        except zmq.ZMQError as error:
            self.context.destroy(linger=0)
            raise LinkError(f"cannot listen on {address}: {error.strerror}") from None
        self.endpoint = self.incoming.getsockopt_string(zmq.LAST_ENDPOINT)

        self.outgoing = self.router(address)
        self.outgoing.curve_serverkey = self.public_key
        self.outgoing.reconnect_ivl = -1
        self.outgoing.connect_timeout = self.outgoing.tcp_maxrt = SILENCE_MS
        self.outgoing.tcp_keepalive = self.outgoing.tcp_keepalive_intvl = 1
        self.outgoing.tcp_keepalive_idle = SILENCE_MS // 2000
        self.outgoing.handshake_ivl = 0  # the other PE may be stopped in a debugger
        self.outgoing.monitor("inproc://events", BROKEN)
        self.monitor = self.context.socket(zmq.PAIR)
        self.monitor.rcvhwm = 0
        self.monitor.connect("inproc://events")

    def router(self, address: str) -> "zmq.Socket[bytes]":
        socket = self.context.socket(zmq.ROUTER)
        socket.linger = 0  # the wire closes nothing before it has a receipt
        socket.router_mandatory = True
        socket.sndhwm = socket.rcvhwm = 0  # they count messages; the wire's window counts bytes
        socket.maxmsgsize = LARGEST_FRAME
        socket.ipv6 = ":" in address
        socket.curve_publickey, socket.curve_secretkey = self.public_key, self.secret_key
        return socket

    def close(self) -> None:
        self.outgoing.disable_monitor()
        self.context.destroy(linger=0)


def allow_descriptors(count: int) -> None:
    """ZeroMQ cannot report a connection that it had no descriptor to accept."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if soft != resource.RLIM_INFINITY:
        resource.setrlimit(resource.RLIMIT_NOFILE, (soft + count if hard < 0 else min(soft + count, hard), hard))
