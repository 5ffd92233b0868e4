"""Starts the parts of the service, and stops them in order."""

import gc
import os
import socket
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Final

import uvicorn

from whobroke.batch.decisions import DECISIONS_FILE
from whobroke.live.intake import Intake
from whobroke.live.judging import refuse_unusable
from whobroke.live.ownership import claim
from whobroke.live.reloading import CurrentSettings
from whobroke.live.tracker import Tracker
from whobroke.model.errors import InputError
from whobroke.model.settings import Settings
from whobroke.model.text import listing
from whobroke.notify.heartbeat import Heartbeat
from whobroke.notify.routes import destinations
from whobroke.queries.api import Answers
from whobroke.server.access import access_for
from whobroke.server.address import public_name
from whobroke.server.app import build
from whobroke.server.bodies import Bodies
from whobroke.server.followers import Followers
from whobroke.server.log import log, start_log
from whobroke.server.pages.site import Site
from whobroke.server.receiver import Receiver
from whobroke.server.scheduler import Scheduler
from whobroke.server.wrong_protocol import counting_protocol
from whobroke.store.database import Store

EVAL_FOLDERS: Final = Path(".whobroke/evals"), Path("whobroke-replays")
_PATIENCE: Final = 5
"""Seconds that a sender waits for the store before it is asked to retry."""


@dataclass
class Options:
    store: Path
    host: str = "127.0.0.1"
    port: int = 4318
    grpc_port: int | None = None
    allowed_hosts: list[str] = field(default_factory=list)
    without_token: bool = False
    decisions: Path = DECISIONS_FILE
    evals: Sequence[Path] = EVAL_FOLDERS
    files: Sequence[Path] = ()
    """Those of which the store is a temporary copy. No one is alerted, and nothing more is taken in."""
    pulled: Sequence[str] = ()


def serve(options: Options, settings: Settings) -> None:
    """Until SIGINT or SIGTERM. Whatever can be wrong with the settings is found before the store is touched."""
    access = access_for(
        options.host, options.allowed_hosts, settings.alerts.link, os.environ, without_token=options.without_token
    )
    routes = {} if options.files else destinations(settings.alerts, os.environ)
    heartbeat = Heartbeat({} if options.files else os.environ)
    if options.grpc_port is not None and not find_spec("grpc"):
        raise InputError("--grpc", "gRPC is not installed", "Install the extra: pip install 'whobroke[grpc]'.")
    if not options.files:
        refuse_unusable(settings)
    followers = Followers(() if options.files else [*settings.sources, *options.pulled], settings)
    start_log()
    host = f"[{options.host}]" if ":" in options.host else options.host
    with ExitStack() as stack:
        listener = stack.enter_context(_listening(options.host, options.port))
        store = Store(options.store, create=True, patience=_PATIENCE)
        stack.callback(store.close)
        if not stack.enter_context(store.in_charge(wait=_PATIENCE)):
            raise InputError(store.path, "another whobroke is at work on this store", "Stop it, or wait until it ends.")
        name = public_name(host, options.allowed_hosts, socket.gethostname(), os.environ)
        address = f"http://{name or 'localhost'}:{listener.getsockname()[1]}"
        if not (link := settings.alerts.link or (name and address)):
            log.warning("alerts have no links, since this container's address is unknown; set `link` under [alerts]")
        if store.fact("address") != link:
            with store.writing():
                store.note("address", link)
        claim(store, settings, options.decisions, alerts=bool(routes), insist=True)
        receiver = Receiver(Intake(store, settings.privacy, settings.file))
        tracker = Tracker(store, settings.alerts, routes, settings.trace_url)
        answers = Answers(store, settings)
        current = CurrentSettings(store, settings, partial(setattr, answers, "settings"))
        scheduler = Scheduler(tracker, current, options.decisions, heartbeat, receiver, live=not options.files)

        def problems() -> list[str]:
            return scheduler.problems() + ["the store cannot be written to"] * bool(receiver.problem)

        places = options.decisions, options.evals, options.files
        app = build(Site(answers, receiver, tracker, access, Bodies(), problems, *places))
        if options.grpc_port is not None:
            from whobroke.server import otlp_grpc

            grpc, port = otlp_grpc.start(f"{host}:{options.grpc_port}", receiver, access)
            stack.callback(lambda: grpc.stop(_PATIENCE).wait())
            log.info("gRPC is on %s:%d", host, port)
        if options.files:
            log.info("listening on %s, with %s", address, listing([each.name for each in options.files], 4))
        else:
            log.info("listening on %s, with the store %s", address, store.path)
            variables = f"OTEL_EXPORTER_OTLP_ENDPOINT={address} OTEL_EXPORTER_OTLP_PROTOCOL=http/protobuf"
            log.info("send traces with %s", variables)
        log.info("alerts go to %s", listing(list(routes)) or ("no one" + ": see docs/alerts.md" * (not options.files)))
        gc.freeze()
        gc.set_threshold(200_000)
        scheduler.start()
        stack.callback(scheduler.stop)
        followers.start(store)
        stack.callback(followers.stop)
        config = uvicorn.Config(
            app,
            http=counting_protocol(receiver.tally),
            lifespan="off",
            ws="none",
            log_config=None,
            access_log=False,
            server_header=False,
            proxy_headers=False,
            timeout_keep_alive=75,
            timeout_graceful_shutdown=10,
        )
        uvicorn.Server(config).run([listener])


@contextmanager
def _listening(host: str, port: int) -> Iterator[socket.socket]:
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        cause = f"cannot listen here: {os.strerror(error.errno) if error.errno and error.errno > 0 else 'unknown host'}"
        raise InputError(f"{host}:{port}", cause, "Give another --port or --host.") from None
    with listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        yield listener
