"""Keys go to the server that the tool's own SDK would send them to. Nothing here makes a request."""

import json

import pytest
from langsmith import Client

from whobroke.sources.client import Waiting
from whobroke.sources.langfuse import Langfuse
from whobroke.sources.langsmith import Langsmith

PROFILES = {
    "current_profile": "work",
    "profiles": {
        "work": {"api_url": "https://smith.work.example", "workspace_id": "work-space"},
        "lab": {"api_url": "https://smith.lab.example"},
    },
}


@pytest.mark.parametrize(
    ("given", "address", "workspace"),
    [
        ({}, "https://smith.work.example", "work-space"),
        ({"LANGSMITH_PROFILE": "lab"}, "https://smith.lab.example", None),
        ({"LANGSMITH_ENDPOINT": "https://smith.other.example"}, "https://smith.other.example", None),
        ({"LANGSMITH_CONFIG_FILE": "no-such-file"}, "https://api.smith.langchain.com", None),
    ],
)
def test_a_langsmith_key_goes_to_its_profiles_server(tmp_path, monkeypatch, given, address, workspace):
    (path := tmp_path / "config.json").write_text(json.dumps(PROFILES))
    environment = {"LANGSMITH_API_KEY": "key", "LANGSMITH_CONFIG_FILE": str(path)} | given
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    ours = Langsmith(environment, None, Waiting()).client
    assert ours.address == Client(auto_batch_tracing=False, info={}).api_url == address
    assert ours._http.headers.get("x-tenant-id") == workspace


@pytest.mark.parametrize("name", ["LANGFUSE_BASE_URL", "LANGFUSE_HOST", "LANGFUSE_BASEURL"])
def test_the_keys_of_a_private_langfuse_do_not_go_to_the_cloud(name):
    environment = {"LANGFUSE_PUBLIC_KEY": "pk", "LANGFUSE_SECRET_KEY": "sk", name: "https://fuse.work.example"}
    assert Langfuse(environment, None, Waiting()).client.address == "https://fuse.work.example"
