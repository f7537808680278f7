"""The process that runs steps. It reads its orders from stdin, and reports on stdout as it goes."""

import faulthandler
import os
import pickle
import pkgutil
import sys
import traceback
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from skimrank_engine.errors import SkimrankError

from .steps import Options, Outcome, Step


class Orders(NamedTuple):
    programme: str  # as "module:function", of a function from options to steps
    options: Options
    ended: dict[str, bool]  # the steps that earlier processes ran, and whether each finished or was skipped


def main() -> None:
    channel = os.dup(1)  # never closed, so that its end means the end of this process
    os.dup2(2, 1)  # what libraries print must not get into the reports
    faulthandler.enable()

    def send(*message: Any) -> None:
        with open(channel, "wb", closefd=False) as pipe:
            pickle.dump(message, pipe)

    try:
        programme, options, ended = pickle.load(sys.stdin.buffer)
        steps: Sequence[Step] = pkgutil.resolve_name(programme)(options)
        send("steps", {step.name: step.role for step in steps})
        for step in steps:
            if step.name not in ended:
                ended[step.name] = _run(step, ended, send)
    except Exception as error:
        # After a CUDA fault every later call fails too, so any error is the end of this process.
        send("error", isinstance(error, SkimrankError), _cause(error), traceback.format_exc())


def _run(step: Step, ended: dict[str, bool], send: Callable[..., None]) -> bool:
    finished = True
    if step.skip:
        send("outcome", Outcome(step.name, "skipped", step.skip))
    elif lacking := [name for name in step.needs if not ended[name]]:
        send("outcome", Outcome(step.name, "not run", f"it needs {lacking[0]}"))
        finished = False
    else:
        for outcome in step.run():
            send("outcome", outcome)
        _wait_for_the_card()
    send("ended", finished)
    return finished


def _wait_for_the_card() -> None:
    """CUDA reports a fault at some later call, which should be one of the step that caused it."""
    torch = sys.modules.get("torch")
    if torch and torch.cuda.is_initialized():
        torch.cuda.synchronize()


def _cause(error: Exception) -> str:
    first_line = next(iter(str(error).strip().splitlines()), "")
    return first_line if isinstance(error, SkimrankError) else f"{type(error).__name__}: {first_line}"


if __name__ == "__main__":
    main()
