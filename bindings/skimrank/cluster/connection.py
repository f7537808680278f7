"""Reaching the user's Ray cluster, or starting a local one that stays on loopback."""

import atexit
import ctypes
import gc
import logging
import os
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from unittest.mock import patch

import ray
from ray import serve

from skimrank_engine.errors import SkimrankError, blame

_ANY_PORT_ON_LOOPBACK = {"127.0.0.1": "127.0.0.1:0", "::1": "[::1]:0"}

_lock = threading.Lock()
_users: list[object] = []
_opened = ExitStack()
_is_inherited = False


@contextmanager
def connected(address: str | None, cpus: int) -> Iterator[None]:
    """The last user to leave ends a connection that was made here. One that the user made is left alone."""
    if _is_inherited:
        raise SkimrankError("this process was forked from one that uses Ray, and cannot use it too; spawn it instead")
    with _lock:
        if not ray.is_initialized():
            address = address or os.environ.get("RAY_ADDRESS") or "local"
            _opened.enter_context(_local(cpus) if address == "local" else _remote(address))
        _users.append(None)
    try:
        yield
    finally:
        with _lock:
            _users.pop()
            if not _users:
                _opened.close()


def is_connected() -> bool:
    """Not in a forked child, whose exit runs the clean-up of its parent's contexts."""
    return ray.is_initialized() and not _is_inherited


def is_private() -> bool:
    """Whether the nodes are known by loopback addresses, so that no other machine can join."""
    return all(node["NodeManagerAddress"] in _ANY_PORT_ON_LOOPBACK for node in ray.nodes())


def keep_replica_private() -> None:
    """After its constructor, a Serve replica opens a gRPC port on every interface, and Ray has no setting for it."""
    from ray.serve._private import replica

    if address := _ANY_PORT_ON_LOOPBACK.get(ray.util.get_node_ip_address()):
        add_port = replica.add_port_to_grpc_server
        replica.add_port_to_grpc_server = lambda server, _: add_port(server, address)


def _disconnect() -> None:
    if not _is_inherited:
        ray.shutdown()


def _leave_to_parent() -> None:
    """In a forked child. Ray's threads stayed in the parent, so its calls and its exit hook would wait for ever."""
    global _is_inherited
    if ray.is_initialized():
        _is_inherited = True
        atexit.unregister(ray.shutdown)
        atexit.register(_skip_rays_destructors)


def _skip_rays_destructors() -> None:
    """As a forked child exits. Freeing Ray's Python objects would crash in gRPC, and its C++ exit hook would hang."""
    objects = [each for each in gc.get_objects() if str(type(each).__module__).startswith("ray.")]
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(objects))
    libc = ctypes.CDLL(None)
    if hasattr(libc, "on_exit"):  # glibc calls this with the exit status, after Python has ended and before that hook
        libc.on_exit(libc._exit, None)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_leave_to_parent)


@contextmanager
def _remote(address: str) -> Iterator[None]:
    with blame(f"Ray at {address}", ConnectionError, ValueError):
        ray.init(address)
    try:
        yield
    finally:
        _disconnect()


@contextmanager
def _local(cpus: int) -> Iterator[None]:
    with (
        # Without clusters, Ray takes loopback as the node's address and binds to it, instead of asking for a route
        # to a public DNS server. Its processes read the variable; this one has read it already.
        patch.dict(os.environ, RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0", RAY_USAGE_STATS_ENABLED="0"),
        patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False),
        # Under `uv run`, Ray would copy the working folder and install its packages again for the workers.
        patch("ray._private.ray_constants.RAY_ENABLE_UV_RUN_RUNTIME_ENV", False),
        # Even with the dashboard and usage statistics off, this process asks three clouds' metadata servers.
        patch("ray._private.node.Node.start_api_server"),
    ):
        try:
            ray.init(
                "local",
                num_cpus=cpus,
                resources={"TPU": 0},  # a TPU that Ray found would be looked up on a metadata server
                include_dashboard=False,
                logging_level=logging.ERROR,
                log_to_driver=False,
            )
            for library in ("ray.data", "ray.serve"):
                logging.getLogger(library).setLevel(logging.ERROR)
            serve.start(proxy_location="Disabled", logging_config={"log_level": "ERROR"})
            yield
        finally:
            _disconnect()
