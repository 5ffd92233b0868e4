"""Finds the source that a name stands for."""

import os
from collections.abc import Callable
from typing import Final

from whobroke.ingest.buckets import reaching
from whobroke.live.bucket_pulling import BucketPuller
from whobroke.live.following import Followed
from whobroke.live.intake import Intake
from whobroke.live.pulling import Puller
from whobroke.model.errors import InputError
from whobroke.model.live_settings import SourceSettings
from whobroke.model.places import Url, is_url
from whobroke.model.settings import Settings
from whobroke.model.text import listing
from whobroke.sources.client import Waiting
from whobroke.sources.langfuse import Langfuse
from whobroke.sources.langsmith import Langsmith
from whobroke.sources.mlflow import Mlflow
from whobroke.sources.phoenix import Phoenix
from whobroke.sources.tool import Tool
from whobroke.store.database import Store

_TOOLS: Final[dict[str, Callable[..., Tool]]] = {
    "langfuse": Langfuse,
    "phoenix": Phoenix,
    "mlflow": Mlflow,
    "langsmith": Langsmith,
}


def source_named(name: str, settings: Settings) -> SourceSettings:
    chosen = settings.sources.get(name) or SourceSettings(name)
    if chosen.tool.lower() not in _TOOLS and not is_url(chosen.tool):
        known = listing([*_TOOLS, *(each for each in settings.sources if each not in (name, *_TOOLS))], 12)
        raise InputError(chosen.tool, "is not a source to pull from", f"The sources are {known}, or a bucket's URL.")
    return chosen


def open_source(chosen: SourceSettings, settings: Settings, waiting: Waiting) -> Callable[[Store, bool], Followed]:
    """What is wrong with the environment shows at once. The result takes the store, and whether it will be followed."""
    if is_url(chosen.tool):
        url = Url(chosen.tool)
        if settings.cluster and str(url) != url.address:
            cause = "has a password or a signature in it, which would be written to the store"
            raise InputError(url, cause, "Give the credentials in the environment, here and on each worker.")
        with reaching(url):
            return lambda store, following: BucketPuller(store, settings, url, chosen.share, following, waiting)
    if chosen.share < 1:
        raise InputError(chosen.tool, "is always pulled whole", "`share` is only for a bucket.")
    tool = _TOOLS[chosen.tool.lower()](os.environ, chosen.project, waiting)
    return lambda store, following: Puller(
        store, Intake(store, settings.privacy, settings.file), tool, chosen, following
    )
