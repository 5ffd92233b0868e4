import os
import shutil

import pytest
from hypothesis import settings

from benchmarks.history import write_history
from benchmarks.simulation.systems import Fault
from benchmarks.simulation.traffic import play
from tests.commands import run_command
from tests.model_server import ModelServer
from tests.servers import Hook, Service
from tests.worlds import system

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=150, database=None)
settings.load_profile("seeded")

# No test may alert a developer's own routes, or go through their proxy.
for name in [name for name in os.environ if name.startswith(("WHOBROKE_", "OTEL_"))]:
    del os.environ[name]
os.environ["no_proxy"] = "127.0.0.1,localhost"


@pytest.fixture
def whobroke(tmp_path):
    """Runs the real command in an empty folder. No command may ever print a traceback."""

    def run(*words, stdin=b"", env=None, cwd=tmp_path):
        done = run_command(list(map(str, words)), cwd, os.environ | (env or {}), stdin)
        assert "Traceback" not in done.stderr, done.stderr
        return done

    return run


@pytest.fixture
def serve(tmp_path):
    """Starts the real service in the same folder."""
    started = []

    def start(*words, settings=None, **options):
        if settings is not None:
            (tmp_path / "whobroke.toml").write_text(settings)
        started.append(Service(tmp_path, *words, **options))
        return started[-1]

    yield start
    for service in started:
        service.stop()
        assert "fault in whobroke" not in service.log, service.log
        assert "Traceback" not in service.log, service.log


@pytest.fixture
def hook():
    yield (started := Hook())
    started.server.shutdown()
    started.server.server_close()


@pytest.fixture
def other_hook():
    yield (started := Hook())
    started.server.shutdown()
    started.server.server_close()


@pytest.fixture
def model():
    yield (started := ModelServer())
    started.released.set()
    started.server.shutdown()
    started.server.server_close()


@pytest.fixture(scope="session")
def broken_history(tmp_path_factory):
    """Twenty simulated days of January 2030. From day 16, `finder` drops what it should hand on."""
    path = tmp_path_factory.mktemp("history") / "broken.jsonl.gz"
    write_history(path, play(system(Fault("drops", "finder", 16, 0.8), days=20, runs_per_day=40)))
    return path


@pytest.fixture(scope="session")
def _broken_store(tmp_path_factory, broken_history):
    folder = tmp_path_factory.mktemp("store")
    run_command(["import", str(broken_history)], folder, dict(os.environ)).check_returncode()
    return folder / ".whobroke"


@pytest.fixture
def broken_store(_broken_store, tmp_path):
    """Puts a store in the test's folder, into which `broken_history` has just been imported."""
    shutil.copytree(_broken_store, tmp_path / ".whobroke")
