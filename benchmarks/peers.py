"""Other programs as real processes on loopback. `make` installs them under `.peers/`."""

import os
import secrets
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import httpx2

PEERS = Path(__file__).parents[1] / ".peers"
SMALL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
# Phoenix's gRPC listener would bind every interface.
_PHOENIX = """
import sys
from phoenix.server.grpc_server import GrpcServer
async def nothing(*_, **__): pass
GrpcServer.__aenter__ = GrpcServer.__aexit__ = nothing
from phoenix.server.main import main
sys.argv = ["phoenix", "serve"]
main()
"""


class Running(NamedTuple):
    url: str
    process: subprocess.Popen
    seconds_to_start: float


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@contextmanager
def started(words: list, folder: Path, env: dict[str, str] | None = None) -> Iterator[subprocess.Popen]:
    """In a process group of its own, which ends with it."""
    with (folder / f"{Path(words[0]).name}.log").open("a") as log:
        process = subprocess.Popen(
            list(map(str, words)), cwd=folder, env=os.environ | (env or {}), stdout=log, stderr=log, process_group=0
        )
    try:
        yield process
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


@contextmanager
def answering(words: list, folder: Path, port: int, path: str, env: dict[str, str] | None = None) -> Iterator[Running]:
    start, url = time.perf_counter(), f"http://127.0.0.1:{port}"
    with started(words, folder, env) as process, httpx2.Client(trust_env=False) as http:
        while process.poll() is None and time.perf_counter() - start < 180:
            with suppress(httpx2.TransportError):
                if http.get(url + path).status_code < 500:
                    break
            time.sleep(0.02)
        else:
            raise RuntimeError(f"{words[0]} did not start: see the log in {folder}")
        yield Running(url, process, time.perf_counter() - start)


def mlflow(folder: Path):
    words = [PEERS / "mlflow/bin/mlflow", "server", "--host", "127.0.0.1", "--port", port := free_port()]
    words += ["--workers", 1, "--backend-store-uri", f"sqlite:///{folder}/mlflow.db"]
    quiet = {"MLFLOW_DISABLE_TELEMETRY": "true", "MLFLOW_MODEL_CATALOG_URI": ""}
    return answering(words, folder, port, "/health", quiet | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"})


def phoenix(folder: Path):
    env = {"HOST": "127.0.0.1", "PORT": (port := free_port()), "WORKING_DIR": folder, "DISABLE_AGENT_ASSISTANT": "true"}
    env |= {"TELEMETRY_ENABLED": "false", "ALLOW_EXTERNAL_RESOURCES": "false"}
    env = {f"PHOENIX_{name}": str(value) for name, value in env.items()}
    return answering([PEERS / "phoenix/bin/python", "-c", _PHOENIX], folder, port, "/healthz", env)


def chat_model(folder: Path):
    """It is downloaded on first use."""
    words = [PEERS / "chat/bin/transformers", "serve", SMALL_MODEL, "--host", "127.0.0.1", "--device", "cpu"]
    return answering([*words, "--dtype", "float32", "--port", port := free_port()], folder, port, "/health")


@contextmanager
def seaweed(folder: Path) -> Iterator[dict[str, str]]:
    """An S3 server with an empty bucket `traces`. Yields the variables by which to reach it, and nothing else."""
    keys = {"AWS_ACCESS_KEY_ID": "test", "AWS_SECRET_ACCESS_KEY": secrets.token_hex(16)}
    words = [PEERS / "s3/bin/weed", "server", f"-dir={folder}", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-s3"]
    words += ["-master.telemetry=false", "-master.volumeSizeLimitMB=256", "-volume.max=32", "-s3.port.iceberg=0"]
    ports = {part: free_port() for part in ("master", "volume", "filer", "s3")}
    words += [
        word for part, port in ports.items() for word in (f"-{part}.port={port}", f"-{part}.port.grpc={free_port()}")
    ]
    words += [f"-{part}.localSocket={folder}/{part}.sock" for part in ("filer", "s3")]
    with answering(words, folder, ports["s3"], "/status", keys) as running:
        env = keys | {"AWS_ENDPOINT_URL": running.url, "AWS_EC2_METADATA_DISABLED": "true", "AWS_REGION": "us-east-1"}
        s3(env).mkdir("traces")
        yield env


def s3(env: dict[str, str]):
    from s3fs import S3FileSystem

    keys = {"key": env["AWS_ACCESS_KEY_ID"], "secret": env["AWS_SECRET_ACCESS_KEY"]}
    return S3FileSystem(endpoint_url=env["AWS_ENDPOINT_URL"], use_listings_cache=False, **keys)


class Dask(NamedTuple):
    address: str
    workers: list[subprocess.Popen]


@contextmanager
def dask(folder: Path, workers: int, env: dict[str, str] | None = None) -> Iterator[Dask]:
    """Without nannies, so that a worker that is killed stays dead."""
    program, address = Path(sys.executable).with_name("dask"), f"tcp://127.0.0.1:{free_port()}"
    local = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    worker = [program, "worker", address, *local, "--no-nanny", "--nthreads", 1, "--local-directory", folder]
    with ExitStack() as stack:
        stack.enter_context(started([program, "scheduler", *local, "--port", address.rpartition(":")[2]], folder))
        yield Dask(address, [stack.enter_context(started(worker, folder, env)) for _ in range(workers)])
