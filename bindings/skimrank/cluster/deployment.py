"""A store's replicas on Ray Serve: an application for each shard, so that Serve restarts each on its own."""

import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import ray
from ray import serve

from skimrank_engine.api.files import Limits
from skimrank_engine.api.values import digest
from skimrank_engine.errors import SkimrankError, blame
from skimrank_engine.settings import Settings, check_range

from .calls import Calls
from .connection import connected, is_connected, is_private
from .folder import Folder
from .shard import Replica


@dataclass(frozen=True)
class ClusterOptions:
    """`ClusterReranker` describes them."""

    shards: int | None
    address: str | None
    resources: Mapping[str, Any]
    timeout: float
    outage_timeout: float | None
    keep_running: bool

    def __post_init__(self) -> None:
        check_range("timeout", self.timeout, 0.1)
        check_range("outage_timeout", self.outage_timeout, 0.1)


@contextmanager
def deployed(folder: Folder, settings: Settings, limits: Limits, options: ClusterOptions) -> Iterator[Calls]:
    # For a local cluster. Ray gives a worker as many threads as it has cores.
    cores_each = max((os.cpu_count() or 1) // folder.shards, 1)
    with (
        connected(options.address, folder.shards * cores_each + 1),
        _replicas(folder, settings, limits, options) as calls,
    ):
        calls.timeout = options.outage_timeout or options.timeout
        yield calls


@contextmanager
def _replicas(folder: Folder, settings: Settings, limits: Limits, options: ClusterOptions) -> Iterator[Calls]:
    """Those that are already running are joined, and left running."""
    keep = options.keep_running
    settings = _portable(settings)
    name = "shard-" + digest(json.dumps(vars(settings), default=str, sort_keys=True))[:12]
    running = _running(folder)
    if any(deployments - {name} for deployments in running.values()):
        raise SkimrankError(f"store {folder.path} is being served with other settings; see `skimrank cluster stop`")
    applications = _applications(folder)
    absent = {shard: application for shard, application in enumerate(applications) if application not in running}
    try:
        if absent:
            _start(name, absent, folder, settings, options.resources)
        handles = [serve.get_deployment_handle(name, application) for application in applications]
        calls = Calls(handles, limits, options.timeout)
        calls.everywhere("count")
    except BaseException:
        keep = False
        raise
    else:
        yield calls
    finally:
        if not keep and not running and is_connected():
            stop(folder)


def stop(folder: Folder) -> int:
    """Returns how many replicas there were."""
    running = _running(folder)
    for blocking in (False, True):  # all stop at once, and then each is waited for
        for application in running:
            serve.delete(application, blocking)
    return len(running)


def _applications(folder: Folder) -> list[str]:
    store = digest(str(folder.path), folder.identity)[:12]
    return [f"skimrank-{store}-{shard}" for shard in range(folder.shards)]


def _running(folder: Folder) -> dict[str, set[str]]:
    """The store's applications, with the names of their deployments."""
    known = serve.status().applications
    return {name: set(known[name].deployments) for name in _applications(folder) if name in known}


def _start(name: str, absent: dict[int, str], folder: Folder, settings: Settings, resources: Mapping[str, Any]) -> None:
    options = _default_resources(settings, folder.shards) | dict(resources)
    for amount in ("num_gpus", "num_cpus"):
        if not isinstance(options[amount], int | float):
            raise SkimrankError(f"resources: {amount} must be a number; got {options[amount]!r}")
    kind, each = ("GPU", options["num_gpus"]) if options["num_gpus"] else ("CPU", options["num_cpus"])
    nodes = [node["Resources"].get(kind, 0) for node in ray.nodes() if node["Alive"]]
    # A cluster of several machines may grow to fit.
    if is_private() and each * folder.shards > sum(nodes):
        raise SkimrankError(
            f"{folder.shards} shards need {each * folder.shards:g} {kind}s, and this machine's Ray has {sum(nodes):g}; "
            f"give each less in `resources`, such as num_{kind.lower()}s=0.5"
        )
    neighbours = min(folder.shards, int(max(nodes) / each) or folder.shards) if each else folder.shards
    with blame("resources", ValueError, TypeError):
        deployment = serve.deployment(
            Replica,
            name=name,
            ray_actor_options=options,
            max_ongoing_requests=settings.max_pending,
            health_check_period_s=2,
            graceful_shutdown_wait_loop_s=0.1,
            logging_config={"enable_access_log": False},
        )
    targets = [
        serve.RunTarget(deployment.bind(folder, shard, settings, neighbours), application, route_prefix=None)
        for shard, application in absent.items()
    ]
    serve.run_many(targets, wait_for_applications_running=False)


def _default_resources(settings: Settings, shards: int) -> dict[str, Any]:
    on_gpu = settings.device.startswith("cuda") if settings.device else "GPU" in ray.cluster_resources()
    # One core is left for Ray Data to read with.
    cores = max(int(ray.cluster_resources().get("CPU", 0) - 1) // shards, 1) if is_private() else 1
    return {"num_gpus": (settings.tensor_parallel_size or 1) if on_gpu else 0, "num_cpus": cores}


def _portable(settings: Settings) -> Settings:
    """A replica has another working folder, and its own store."""

    def absolute(name: Any) -> Any:
        return str(Path(name).expanduser().resolve()) if name and Path(name).expanduser().exists() else name

    return replace(
        settings,
        model=absolute(settings.model),
        adapter=absolute(settings.adapter),
        readout=absolute(settings.readout),
        adapters=settings.adapters and {name: absolute(path) for name, path in settings.adapters.items()},
        store=None,
        progress=False,
    )
