"""A server's `Reranker`, from another process. It loads neither torch nor a model."""

from .methods import Client
from .transport import ServerError

__all__ = ["Client", "ServerError"]
