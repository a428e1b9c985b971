"""How the workers find each other, before any of them loads TensorFlow."""

import ipaddress
import socket
import time
from collections.abc import Callable

from runner.distributed.cluster import Address, ClusterSpec, WorkerError, WorkerMismatchError
from runner.distributed.connection import Message, PeerConnection
from runner.distributed.multi_worker import MultiWorkerCluster

_POLL_SECONDS = 0.2
_HELLO_SECONDS = 5


def listen(address: Address) -> socket.socket:
    """Listen on the chief's own port. TensorFlow takes it over afterwards, so a cluster needs no further one."""
    host, port = address
    is_local = host == "localhost" or host.startswith("127.")
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        return socket.create_server((host if is_local else "", port), family=family)
    except OSError as error:
        raise WorkerError(f"Worker 0 can't listen on port {port}: {error.strerror}.") from None


def wait_for_workers(
    cluster: MultiWorkerCluster, spec: ClusterSpec, listener: socket.socket, seconds: float, check: Callable[[], None]
) -> None:
    """On the chief, accept a connection from every other worker. `check` may raise, to stop the waiting."""
    workers, deadline = {0: (spec.chief, socket.gethostname())}, time.monotonic() + seconds
    with listener:
        listener.settimeout(_POLL_SECONDS)
        while missing := sorted(set(range(spec.size)) - set(workers)):
            check()
            names = ", ".join(map(str, missing))
            if time.monotonic() > deadline:
                raise WorkerError(f"Worker {names} did not arrive within {seconds:g} s. --wait allows more time.")
            if arrival := _accept(listener):
                connection, hello = arrival
                cluster.add(connection)
                if hello["size"] != spec.size or hello["index"] not in missing:
                    found = f"Worker {hello['index']} of {hello['size']} arrived"
                    raise WorkerMismatchError(f"{found}, but worker 0 of {spec.size} expected {names}.")
                workers[hello["index"]] = hello["address"], hello["machine"]
    _share_addresses(cluster, [workers[index] for index in range(spec.size)])


def join(cluster: MultiWorkerCluster, spec: ClusterSpec, seconds: float) -> None:
    """On another worker, connect to the chief."""
    connected = _connect(spec.chief, seconds)
    address = spec.own or _free_address(connected, spec.chief)
    hello = {"kind": "hello", "index": spec.index, "size": spec.size, "address": address}
    connection = PeerConnection(connected, 0)
    connection.send(hello | {"machine": socket.gethostname()})
    cluster.add(connection)
    _share_addresses(cluster, [])


def _share_addresses(cluster: MultiWorkerCluster, workers: list[tuple[Address, str]]) -> None:
    """Give every worker the chief's list of each one's address and machine."""
    addresses, machines = zip(*cluster.broadcast(workers), strict=True)
    cluster.addresses = tuple(f"[{host}]:{port}" if ":" in host else f"{host}:{port}" for host, port in addresses)
    cluster.local_workers = machines.count(machines[cluster.index])


def _accept(listener: socket.socket) -> tuple[PeerConnection, Message] | None:
    """Return a worker's connection and its first message, or None for nobody or a stranger, such as a probe."""
    try:
        connection = PeerConnection(listener.accept()[0], -1)
    except TimeoutError:
        return None
    try:
        hello = connection.receive(_HELLO_SECONDS)
        connection.peer = hello["index"]
        return connection, {key: hello[key] for key in ("index", "size", "address", "machine")}
    except (OSError, KeyError):
        connection.close()
        return None


def _connect(chief: Address, seconds: float) -> socket.socket:
    deadline = time.monotonic() + seconds
    while True:
        try:
            return socket.create_connection(chief, _HELLO_SECONDS)
        except OSError as error:
            if time.monotonic() >= deadline:
                where = f"at {chief[0]}:{chief[1]} within {seconds:g} s ({error.strerror or error})"
                raise WorkerError(f"Worker 0 did not answer {where}. --wait allows more time.") from None
            time.sleep(_POLL_SECONDS)


def _free_address(connected: socket.socket, chief: Address) -> Address:
    """Return a free port on the interface that reaches the chief.

    On the chief's own machine that may be loopback, as Debian gives its name 127.0.1.1. The others need that name.
    """
    with socket.create_server((connected.getsockname()[0], 0), family=connected.family) as probe:
        host, port = probe.getsockname()[:2]
    return chief[0] if ipaddress.ip_address(host).is_loopback else host, port
