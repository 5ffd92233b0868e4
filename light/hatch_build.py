"""Fills in the light install's metadata from the full one's, so that versions are stated in one place."""

import tomllib
from pathlib import Path
from typing import Any

from hatchling.metadata.plugin.interface import MetadataHookInterface
from packaging.requirements import Requirement


class FromFullInstall(MetadataHookInterface):
    def update(self, metadata: dict[str, Any]) -> None:
        full = tomllib.loads((Path(self.root).parent / "pyproject.toml").read_text(encoding="utf-8"))["project"]
        by_name = {Requirement(line).name: line for line in full["dependencies"]}
        metadata |= {key: full[key] for key in ("license", "requires-python", "classifiers")}
        metadata["version"] = f"{full['version']}+light"
        metadata["dependencies"] = [by_name.pop(name) for name in self.config["needs"]]
        metadata["optional-dependencies"] = full["optional-dependencies"] | {"full": list(by_name.values())}
