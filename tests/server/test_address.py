import pytest

from whobroke.server.address import public_name


@pytest.mark.parametrize(
    ("host", "allowed", "hostname", "environment", "name"),
    [
        ("127.0.0.1", [], "3f9c0a17be42", {}, "127.0.0.1"),
        ("0.0.0.0", [], "ops.example", {}, "ops.example"),
        ("0.0.0.0", [], "3f9c0a17be42", {}, None),
        ("0.0.0.0", [], "whobroke-7d4b9-x2k", {"KUBERNETES_SERVICE_HOST": "set"}, None),
        ("[::]", ["whobroke.example"], "3f9c0a17be42", {}, "whobroke.example"),
    ],
)
def test_links_never_use_a_containers_own_name(host, allowed, hostname, environment, name):
    assert public_name(host, allowed, hostname, environment) == name
