"""Reads the examples in the manual, so that tests can run them."""

import re
import shlex
from pathlib import Path

ROOT = Path(__file__).parents[1]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(encoding="utf-8"), re.DOTALL)


def block(page, language, number=0):
    return blocks(page, language)[number]


def commands_in(page):
    """The arguments of each command that is shown with its output, and that output."""
    parts = (each.partition("\n") for each in blocks(page, "console"))
    return [(shlex.split(command.removeprefix("$ whobroke ")), shown) for command, _, shown in parts]


def not_printed(shown, printed):
    """The manual leaves lines out, and may wrap them elsewhere."""
    return [line for line in shown.splitlines() if " ".join(line.split()) not in " ".join(printed.split())]
