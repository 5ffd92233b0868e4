"""Defines `contract learn`, `verify` and `report`."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING

import click

from whobroke.cli.gates import for_ci, present
from whobroke.cli.options import baseline_until, json_option, reads_runs
from whobroke.cli.output import say
from whobroke.model.clock import LATEST
from whobroke.model.text import plural

if TYPE_CHECKING:
    from whobroke.ingest.selection import Selection

folder_option = click.option(
    "--contracts", "folder", type=click.Path(path_type=Path), help="Their folder.  [default: whobroke-contracts]"
)


def _folder(given: Path | None, selection: "Selection") -> Path:
    found = given or Path(selection.settings.contracts or "")
    return found.relative_to(Path.cwd()) if found.is_relative_to(Path.cwd()) else found


@click.group()
def contract() -> None:
    """State what each agent needs of what it is handed, and hold senders to that."""


@contract.command()
@reads_runs
@baseline_until
@folder_option
@click.option(
    "--inputs", type=click.IntRange(0, 10_000), default=50, show_default=True, help="To keep for each sender's tests."
)
@click.option("--replace", is_flag=True, help="Write over the files that are there.")
@json_option
def learn(
    selection: "Selection", baseline_until: int | None, folder: Path | None, inputs: int, replace: bool, as_json: bool
) -> None:
    """Draft contracts from healthy runs: those up to --baseline-until or --until, or each workflow's first 14 days."""
    from msgspec.structs import asdict

    from whobroke.batch.drafting import learn_contracts

    until = baseline_until or (selection.until if selection.until != LATEST else None)
    runs = (run for run, _ in selection.runs())
    found = learn_contracts(runs, selection.settings, _folder(folder, selection), until, inputs, replace)
    selection.progress("", 0, 0)
    lines = [f"Learnt from {plural(found.runs, 'run')}, which are taken to be healthy."]
    for each in found.contracts:
        lines.append(
            f"  {each.sender} → {each.consumer}, {plural(each.payloads, 'payload')}: {each.path or ''} {each.state}"
        )
    lines += ["--replace writes over those that were kept."] * any(
        each.state.startswith("kept") for each in found.contracts
    )
    if found.inputs:
        lines += ["Recorded inputs, less secrets; read them before you commit them:", *(f"  {p}" for p in found.inputs)]
    lines.append("Delete from each contract what its consumer does not need. `check` now watches them.")
    say(asdict(found), lines, as_json)


@contract.command()
@reads_runs
@folder_option
@click.option("--require-evidence", is_flag=True, help="Also exit 1 if a contract has too few payloads to judge.")
@json_option
def verify(selection: "Selection", folder: Path | None, require_evidence: bool, as_json: bool) -> None:
    """Hold the hand-offs in FILES or in a store to their contracts, and exit 1 if any is broken."""
    from whobroke.contracts.files import needed_contracts
    from whobroke.contracts.tally import verify_runs
    from whobroke.report.contract_text import verification_blocks

    contracts = needed_contracts(_folder(folder, selection))
    found = verify_runs((run for run, _ in selection.runs()), contracts)
    selection.progress("", 0, 0)
    present(found, blocks := verification_blocks(found), as_json)
    for_ci(blocks, None, bytes)
    sys.exit(bool(found.broken) or (require_evidence and any(each.state == "unknown" for each in found.contracts)))


@contract.command()
@reads_runs
@folder_option
@json_option
def report(selection: "Selection", folder: Path | None, as_json: bool) -> None:
    """Show, for each boundary, what is sent but never read and what is read but not sent."""
    from whobroke.contracts.files import read_contracts
    from whobroke.contracts.usage import usage
    from whobroke.report.contract_text import usage_blocks

    contracts = read_contracts(_folder(folder, selection))
    found = usage((run for run, _ in selection.runs()), contracts)
    selection.progress("", 0, 0)
    present({"schema_version": 1, "boundaries": found}, usage_blocks(found), as_json)
