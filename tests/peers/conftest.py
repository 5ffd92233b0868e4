import os

import pytest

from benchmarks import peers

for name in [name for name in os.environ if name.startswith(("LANGFUSE", "LOGFIRE", "PHOENIX", "MLFLOW"))]:
    del os.environ[name]
os.environ |= {"MLFLOW_DISABLE_TELEMETRY": "true", "MLFLOW_MODEL_CATALOG_URI": ""}


@pytest.fixture(scope="session")
def mlflow(tmp_path_factory):
    with peers.mlflow(tmp_path_factory.mktemp("mlflow")) as running:
        yield running.url


@pytest.fixture(scope="session")
def phoenix(tmp_path_factory):
    with peers.phoenix(tmp_path_factory.mktemp("phoenix")) as running:
        yield running.url
