"""Every flag can come from a variable: `--max-pages` from SKIMRANK_MAX_PAGES. The flag wins."""

import os
from typing import Any


def read_variables(command: Any) -> None:
    """For a command and those under it. Click's own `auto_envvar_prefix` would put the command's name in each."""
    for parameter in command.params:
        # The eager ones, such as --version, do something in place of the command.
        if parameter.param_type_name == "option" and not parameter.is_eager:
            name = _variable(max(parameter.opts, key=len))
            if not _is_service_link(name):
                parameter.envvar = [name, parameter.envvar] if parameter.envvar else name
    for subcommand in getattr(command, "commands", {}).values():
        read_variables(subcommand)


def _variable(flag: str) -> str:
    return "SKIMRANK_" + flag.lstrip("-").replace("-", "_").upper()


def _is_service_link(name: str) -> bool:
    """Beside a service called skimrank, Kubernetes sets SKIMRANK_PORT to that service's address."""
    return name == "SKIMRANK_PORT" and os.environ.get(name, "").startswith("tcp://")
