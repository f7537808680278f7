"""The commands that use a store, over a sharded one on Ray. They take a few more flags."""

import inspect
from functools import partial, wraps
from pathlib import Path
from typing import Annotated, Any

import typer

from .calibrate import calibrate
from .index import index
from .options import LOADER, Command, parse_pair
from .rank import rank
from .search import search
from .serve import serve

app = typer.Typer(help="Index, rank and serve across GPUs and machines, on Ray.", no_args_is_help=True)

# Requests that waited minutes for one shard would fill the queue, and so shut out those for the others.
_SERVING_OUTAGE_SECONDS = 5


def _cluster_flags(
    *,
    shards: Annotated[int | None, typer.Option(help="For a new store: how many replicas share its documents.")] = None,
    address: Annotated[str | None, typer.Option(help="Of a Ray cluster. Default: RAY_ADDRESS, or a local one.")] = None,
    resources: Annotated[
        list[str] | None,
        typer.Option(parser=parse_pair, metavar="NAME=VALUE", help="Ray's options for a replica, as num_gpus=0.5."),
    ] = None,
    timeout: Annotated[float | None, typer.Option(help="Seconds to wait for a replica that is not running.")] = None,
    outage_timeout: Annotated[
        float | None,
        typer.Option(help=f"The same, once all have started. Default: --timeout; to serve, {_SERVING_OUTAGE_SECONDS}."),
    ] = None,
    keep_running: Annotated[
        bool, typer.Option("--keep-running", help="Leave the replicas on the cluster, until `skimrank cluster stop`.")
    ] = False,
) -> None:
    """Only its signature is used."""


def _on_cluster(command: Command, **defaults: object) -> Command:
    flags = inspect.signature(_cluster_flags).parameters

    @wraps(command)
    def with_cluster(**values: Any) -> None:
        from ..cluster import ClusterReranker

        given = {name: value for name in flags if (value := values.pop(name)) is not None}
        chosen: dict[str, Any] = {**defaults, **given, "resources": dict(given.get("resources", ()))}
        token = LOADER.set(partial(ClusterReranker, **chosen))
        try:
            command(**values)
        finally:
            LOADER.reset(token)

    parameters = [*inspect.signature(command).parameters.values(), *flags.values()]
    with_cluster.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    with_cluster.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    return with_cluster


for _command in (index, rank, search, calibrate):
    app.command()(_on_cluster(_command))
app.command()(_on_cluster(serve, outage_timeout=_SERVING_OUTAGE_SECONDS))


@app.command()
def stop(
    store: Annotated[Path, typer.Option(help="The sharded store.")],
    address: Annotated[str, typer.Option(help="Of the Ray cluster.", envvar="RAY_ADDRESS")] = "auto",
) -> None:
    """Stop a store's replicas, which were kept running or were left by a caller that crashed."""
    from ..cluster import deployment
    from ..cluster.connection import connected
    from ..cluster.folder import Folder

    folder = Folder.open(store, None)
    with connected(address, 1):
        print(f"stopped {deployment.stop(folder)} replicas")
