"""The fix gate, in a short-lived child, so that the memory for its sample of runs goes back to the system."""

import gc
import subprocess
import sys
import time
from pathlib import Path

import msgspec

from whobroke.live.intake import Intake
from whobroke.live.tick import verdict_without_writing
from whobroke.model.errors import InputError
from whobroke.model.packing import pack
from whobroke.model.settings import Settings
from whobroke.server.children import job_of_child, start_child
from whobroke.server.log import log_fault
from whobroke.store.database import Store
from whobroke.verdict.proposals import Proposal, Ruling, rule


def start_fix(store: Path, settings: Settings, decisions: Path, proposal: Proposal) -> Ruling:
    """The fix is in the store if the ruling says that it has started."""
    with start_child(__name__, (store, settings, decisions, proposal), subprocess.PIPE) as child:
        assert child.stdout
        said = child.stdout.read()
        if child.wait():
            raise InputError("the gate", "gave no answer", "The service's log says why. It may lack memory.")
    answer = msgspec.msgpack.decode(said, type=Ruling | tuple[str, str, str])
    if isinstance(answer, Ruling):
        return answer
    raise InputError(*answer)


def _main() -> None:
    path, settings, decisions, proposal = job_of_child()
    gc.set_threshold(2_000_000)
    try:
        judged = verdict_without_writing(store := Store(path), settings, decisions)
        ruling = rule(judged, proposal, time.time_ns())
        if ruling.started:
            Intake(store, settings.privacy).decide([ruling.fix], judged.decided)
        sys.stdout.buffer.write(pack(ruling))
    except InputError as error:
        sys.stdout.buffer.write(pack((error.place, error.cause, error.remedy)))
    except Exception as error:
        log_fault("asking the gate", error)
        sys.exit(3)


if __name__ == "__main__":
    _main()
