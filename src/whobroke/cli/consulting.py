"""Defines the options of `explain --llm`, and asks the model once the user has seen the price."""

import functools
import sys
from typing import TYPE_CHECKING, Any, NamedTuple

import click

from whobroke.cli.gates import dollars
from whobroke.cli.options import Command, with_options
from whobroke.model.text import printable

if TYPE_CHECKING:
    from whobroke.assist.asking import Assistant, Consultation, Question
    from whobroke.model.change import Hypothesis
    from whobroke.model.settings import Settings


class LlmChoice(NamedTuple):
    llm: bool
    model: str | None
    base_url: str | None
    context_tokens: int | None
    max_usd: float
    yes: bool

    def assistant(self, settings: "Settings") -> "Assistant | None":
        if not self.llm:
            if self.model or self.base_url or self.context_tokens:
                raise click.UsageError("--model, --base-url and --context-tokens go with --llm.")
            return None
        from msgspec.structs import replace

        from whobroke.assist.asking import Assistant

        given: dict[str, Any] = {name: getattr(self, name) for name in ("model", "base_url", "context_tokens")}
        given = {name: value for name, value in given.items() if value}
        elsewhere = {"api_key_env": None} if self.base_url not in (None, settings.llm.base_url) else {}
        return Assistant(replace(settings.llm, **given, **elsewhere), settings)

    def ask(self, assistant: "Assistant", question: "Question") -> "tuple[list[Hypothesis], Consultation]":
        from whobroke.assist.asking import Consultation
        from whobroke.report.words import amount

        most, name = assistant.most_usd(question), assistant.model.name
        price = (
            "Its price is unknown; [prices] in the settings sets one"
            if most is None
            else f"That costs at most about {amount(most, 'usd')}"
        )
        click.echo(
            printable(f"To {name}: up to {assistant.tokens(question):,} tokens of redacted text. {price}."), err=True
        )
        if most is not None and most > self.max_usd:
            return [], Consultation(
                name, most, problem=f"it was not asked, since that is over --max-usd {self.max_usd:g}"
            )
        if not self.yes and sys.stdin.isatty() and not click.confirm("Send it?", default=True, err=True):
            return [], Consultation(name, most, problem="it was not asked")
        return assistant.ask(question)


def may_consult(command: Command) -> Command:
    """Gives the command an `llm`."""

    @functools.wraps(command)
    def wrapper(*args: Any, **options: Any) -> None:
        command(*args, llm=LlmChoice(*[options.pop(name) for name in LlmChoice._fields]), **options)

    return with_options(
        wrapper,
        click.option("--llm", is_flag=True, help="Also ask a model, which gets redacted text."),
        click.option("--model", metavar="NAME", help="As provider:model.  [default: that under [llm] in the settings]"),
        click.option("--base-url", metavar="URL", help="An OpenAI-compatible server."),
        click.option("--context-tokens", type=click.IntRange(2000, 10**7), help="The most to use.  [default: 32000]"),
        click.option(
            "--max-usd", type=dollars, default="1", show_default=True, metavar="USD", help="Ask nothing dearer."
        ),
        click.option("--yes", is_flag=True, help="In a terminal, do not ask before sending."),
    )
