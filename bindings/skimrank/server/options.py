"""What an operator chooses for a server. It imports nothing heavy, since the command line takes its defaults."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from skimrank_engine.api.values import Allowance
from skimrank_engine.errors import SkimrankError
from skimrank_engine.settings import DEFAULT_RESCORE, Mode, check_choice, check_range

PACKAGES = ("fastapi", "uvicorn", "prometheus_client")  # of the serve extra
DRAIN_SECONDS = 60


@dataclass(frozen=True)
class ServerOptions:
    # For requests that name none.
    mode: Mode = "exact"
    instruction: str | None = None
    rescore: int = DEFAULT_RESCORE

    name: str | None = None  # reported as the model
    api_key: str | None = field(default=None, repr=False)
    rank_key: str | None = field(default=None, repr=False)  # a second key, which can only rank
    allowed_hosts: Sequence[str] = ()  # with no key: names besides this machine's own, or "*" for any

    # Over all the documents of one request.
    max_body_bytes: int = 64 << 20
    max_documents: int = 1_000
    max_pages: int = 2_000
    max_tokens: int = 4_000_000

    max_page_size: int = 4_096  # pixels along the longer side of a page that is asked for
    body_seconds: float = 30  # that a body may pause for, and that headers may take

    def __post_init__(self) -> None:
        check_choice("mode", self.mode, Mode)
        for name in ("rescore", "max_body_bytes", "max_documents", "max_pages", "max_tokens", "max_page_size"):
            check_range(name, getattr(self, name), 1)
        check_range("body_seconds", self.body_seconds, 0.001)
        for name, key in (("API key", self.api_key), ("rank key", self.rank_key)):
            if key is not None and not key.strip():
                raise SkimrankError(f"the {name} is blank")
        if self.rank_key and (not self.api_key or self.api_key.strip() == self.rank_key.strip()):
            raise SkimrankError("a rank key needs an API key too, and a different one")

    def allowance(self) -> Allowance:
        """A new one, for one request."""
        return Allowance(self.max_pages, self.max_tokens)

    @property
    def max_text_bytes(self) -> int:
        return 2 * max(self.max_body_bytes, 1 << 20)

    @property
    def max_json_values(self) -> int:
        """Keys count too."""
        return max(self.max_body_bytes // 32, 1 << 21)
