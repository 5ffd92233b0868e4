"""`explain`: whose fault is it?"""

import sys
from typing import TYPE_CHECKING

import click

from whobroke.cli.gates import present
from whobroke.cli.options import BaselineChoice, chooses_baseline, json_option, reads_runs

if TYPE_CHECKING:
    from whobroke.ingest.selection import Selection


@click.command()
@reads_runs
@click.option("--agent", required=True, metavar="NAME", help="The agent that looks wrong.")
@chooses_baseline
@click.option("--require-evidence", is_flag=True, help="Exit 1 if the verdict is unknown.")
@json_option
def explain(selection: "Selection", agent: str, choice: BaselineChoice, require_evidence: bool, as_json: bool) -> None:
    """Say whether an agent fails because of its input or by its own fault, with the evidence at its boundary."""
    from whobroke.loop.proposals import explain_agent
    from whobroke.report.fix_text import fault_blocks

    fault = explain_agent(choice.judged(selection), agent)
    present(fault, fault_blocks(fault), as_json)
    sys.exit(require_evidence and fault.verdict == "unknown")
