"""The `whobroke` command of the light install. It works if the full install's dependencies are there too."""

import re
import sys
from importlib import metadata


def main() -> None:
    wanted = [line for line in metadata.requires("whobroke") or () if re.search(r"""extra == ['"]full['"]""", line)]
    try:
        for line in wanted:
            metadata.distribution(re.split(r"[^\w.-]", line)[0])
    except metadata.PackageNotFoundError:
        print(
            "whobroke: this is the light install, which only records and guards inside an app.\n"
            "  For the command, run `pip install .` in a clone of whobroke. That replaces the light install.",
            file=sys.stderr,
        )
        sys.exit(2)
    from whobroke.cli import main as command

    command()
