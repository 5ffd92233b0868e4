"""The command line. A command parses, calls and prints, and imports what it needs only when it runs."""

import gc
import os
import sys
import traceback

import click

from whobroke.cli.baseline import baseline
from whobroke.cli.check import check
from whobroke.cli.contracts import contract
from whobroke.cli.decide import change, incident
from whobroke.cli.demo import demo
from whobroke.cli.evals import eval_group
from whobroke.cli.explain import explain
from whobroke.cli.fixes import fix
from whobroke.cli.guards import guard
from whobroke.cli.hypotheses import hypothesis
from whobroke.cli.look import doctor, runs
from whobroke.cli.pull import pull
from whobroke.cli.replay import replay
from whobroke.cli.review import review
from whobroke.cli.serve import alert, mcp, serve
from whobroke.cli.store import import_, store_group
from whobroke.model.errors import InputError
from whobroke.model.text import printable


@click.group(
    commands=[
        demo,
        check,
        runs,
        doctor,
        baseline,
        explain,
        hypothesis,
        incident,
        fix,
        contract,
        replay,
        guard,
        review,
        change,
        eval_group,
        serve,
        import_,
        pull,
        store_group,
        alert,
        mcp,
    ],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(package_name="whobroke")
def cli() -> None:
    """Find which component of a multi-agent system broke, from its OpenTelemetry traces.

    Exit status: 0 if all is well, 1 if an incident is open or a gate failed, 2 for bad input.
    """


def main() -> None:
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # The matrices are small, and idle threads spin.
    gc.set_threshold(2_000_000)  # Spans are many, long-lived and free of cycles.
    sys.stdout.reconfigure(errors="replace")  # type: ignore[union-attr]
    try:
        cli(prog_name="whobroke")
    except InputError as error:
        _fail(f"{error.place}: {error.cause}", error.remedy)
    except OSError as error:
        _fail(f"{error.filename or 'error'}: {error.strerror}", "Check the path, its rights and the free space.")
    except Exception:  # Python would exit with 1, which scripts read as an open incident.
        traceback.print_exc()
        click.echo("whobroke: this is a fault in whobroke itself, and no verdict was reached.", err=True)
        sys.exit(3)


def _fail(problem: str, remedy: str) -> None:
    click.echo(f"whobroke: {printable(problem)}\n  {printable(remedy)}", err=True)
    sys.exit(2)
