"""How the workers find each other, before any of them loads TensorFlow."""

import socket
import time
from collections.abc import Callable
from typing import Any

from runner.distributed.cluster_spec import Address, ClusterSpec
from runner.distributed.connection import Link, read_message, write_message
from runner.distributed.multi_worker import MultiWorkerCluster
from runner.errors import RunnerError, UsageError

_LOOK_SECONDS = 0.2
_HELLO_SECONDS = 5


def listen(address: Address) -> socket.socket:
    """On the chief's own port, which TensorFlow takes over afterwards, so that a cluster needs no further one."""
    host, port = address
    is_local = host == "localhost" or host.startswith("127.")
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        return socket.create_server((host if is_local else "", port), family=family)
    except OSError as error:
        raise RunnerError(f"Worker 0 can't listen on port {port}: {error.strerror}.") from None


def welcome(
    team: MultiWorkerCluster, cluster: ClusterSpec, listener: socket.socket, seconds: float, check: Callable[[], None]
) -> None:
    """The chief's side. `check` may raise, to stop waiting."""
    addresses, deadline = {0: cluster.chief}, time.monotonic() + seconds
    machines = {0: socket.gethostname()}
    with listener:
        listener.settimeout(_LOOK_SECONDS)
        while missing := sorted(set(range(cluster.size)) - set(addresses)):
            check()
            if time.monotonic() > deadline:
                names = ", ".join(map(str, missing))
                raise RunnerError(f"Worker {names} did not arrive within {seconds:g} s. --wait allows more time.")
            if arrival := _accept(listener):
                connection, hello = arrival
                team.add(Link(connection, hello["index"]))
                if hello["size"] != cluster.size or hello["index"] not in missing:
                    found = f"Worker {hello['index']} of {hello['size']} arrived"
                    raise UsageError(
                        f"{found}, but worker 0 of {cluster.size} expected {', '.join(map(str, missing))}."
                    )
                addresses[hello["index"]], machines[hello["index"]] = tuple(hello["address"]), hello["machine"]
    _settle(team, [[addresses[index], machines[index]] for index in range(cluster.size)])


def join(team: MultiWorkerCluster, cluster: ClusterSpec, seconds: float) -> None:
    """The side of every other worker."""
    connection = _connect(cluster.chief, seconds)
    own = cluster.own or _free_address(connection)
    hello = {"index": cluster.index, "size": cluster.size, "address": own, "machine": socket.gethostname()}
    write_message(connection, {"kind": "hello"} | hello)
    team.add(Link(connection, 0))
    _settle(team, [])


def _settle(team: MultiWorkerCluster, workers: list[Any]) -> None:
    addresses, machines = zip(*team.decide(workers), strict=True)
    team.addresses = tuple(f"[{host}]:{port}" if ":" in host else f"{host}:{port}" for host, port in addresses)
    team.neighbours = machines.count(machines[team.index])


def _accept(listener: socket.socket) -> tuple[socket.socket, dict[str, Any]] | None:
    """None if nobody came, or somebody else, such as a health check."""
    try:
        connection = listener.accept()[0]
    except TimeoutError:
        return None
    try:
        connection.settimeout(_HELLO_SECONDS)
        hello = read_message(connection)
        return connection, {key: hello[key] for key in ("index", "size", "address", "machine")}
    except (OSError, ValueError, KeyError, TypeError):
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
                raise RunnerError(f"Worker 0 did not answer {where}. --wait allows more time.") from None
            time.sleep(_LOOK_SECONDS)


def _free_address(connection: socket.socket) -> Address:
    """On the interface that reaches the chief."""
    with socket.create_server((connection.getsockname()[0], 0), family=connection.family) as probe:
        host, port = probe.getsockname()[:2]
    return host, port
