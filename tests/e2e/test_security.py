"""API keys, the admin token and TLS between nodes."""

import socket
import stat

import httpx
import openai
import pytest
from harness.cluster import Cluster, wait_for
from harness.completions import complete, random_prompt
from harness.nodes import AgentCluster, loopback_nodes
from operating import actor, assert_refused, workers


def test_each_key_names_a_tenant_with_its_own_cache_and_counts(start, tiny_model):
    keys = {"acme": ["sk-acme-1", "sk-acme-2"], "rival": "sk-rival"}
    cluster = start(tiny_model, api_keys=keys, pools={"router": {"replicas": 2}, "decode": workers()})
    for route in ("completions", "chat/completions"):
        assert cluster.http.post(f"/v1/{route}", json={"prompt": "a"}).status_code == 401
    assert cluster.http.post("/tokenize", json={"prompt": "a"}).status_code == 401
    with pytest.raises(openai.AuthenticationError):
        openai.OpenAI(base_url=cluster.url + "/v1", api_key="sk-acme").models.list()

    def cached(**headers):
        return complete(cluster, random_prompt(100, 1), 5, {"connection": "close", **headers}).cached_tokens

    assert cached(authorization="Bearer sk-acme-1") == 0
    assert cached(authorization="Bearer sk-rival") == 0
    assert cached(**{"x-api-key": "sk-acme-2"}) == 96
    assert cluster.admin("status")["tenants"] == [
        {"name": "acme", "requests": 2, "input_tokens": 200, "cached_tokens": 96, "output_tokens": 10},
        {"name": "rival", "requests": 1, "input_tokens": 100, "cached_tokens": 0, "output_tokens": 5},
    ]
    assert "sk-" not in cluster.run("status", "--json").stdout + cluster.run("logs").stdout


def test_counts_outlast_routers_that_are_drained_resumed_and_scaled_down(start, tiny_model):
    cluster = start(tiny_model, pools={"decode": workers()})
    changes = [("scale", "router", 2), ("drain", "router-0"), ("resume", "router-0"), ("drain", "router-1")]
    changes += [("scale", "router", 2), ("drain", "router-0"), ("scale", "router", 1)]
    for requests, change in enumerate(changes, 1):
        complete(cluster, [5, 6, 7], 5, {"connection": "close"})
        cluster.admin(*change)
        [counts] = cluster.admin("status")["tenants"]
        assert (counts["requests"], counts["output_tokens"]) == (requests, 5 * requests)


def test_the_admin_token_is_private_and_needed(start, tiny_model, monkeypatch):
    cluster = start(tiny_model, pools={"decode": workers()})
    files = [path for path in (cluster.folder / "state").rglob("*") if path.is_file()]
    assert {"admin_token", "desired_state", "router-0.log"} <= {path.name for path in files}
    assert {stat.S_IMODE(path.stat().st_mode) for path in files} == {0o600}

    assert httpx.post(f"http://{cluster.settings['admin']}/v1/down", trust_env=False).status_code == 401
    with monkeypatch.context() as environment:
        environment.setenv("TROUPE_ADMIN_TOKEN", "0" * 64)
        assert_refused(cluster.run("down"), 2, "refused the admin token in TROUPE_ADMIN_TOKEN")
    assert cluster.admin("status")["healthy"]


def test_an_address_off_loopback_needs_tls_or_trust(tmp_path, tiny_model):
    # `check` opens no socket.
    cluster = Cluster(tmp_path, tiny_model, nodes={"a": {"address": "192.0.2.1:7000"}})
    assert_refused(cluster.run("check"), 2, "nodes.a.address", "tls", "trusted_network")
    for consent in ({"trusted_network": True}, {"trusted_network": False, "tls": "certs"}):
        cluster.write(**consent)
        assert cluster.admin("check")["valid"]


def test_tls_admits_only_the_clusters_own_certificates(tmp_path, reference, tiny_model):
    nodes = loopback_nodes("ab")
    Cluster(tmp_path / "stranger", tiny_model, nodes=nodes, tls="certs").admin("certs")
    with AgentCluster(
        tmp_path, tiny_model, nodes=nodes, tls="certs", pools={"decode": workers(nodes=["b"])}
    ) as cluster:
        cluster.start_agent("a")
        assert cluster.agents.pop("a").wait(60) != 0
        assert "troupe certs" in cluster.log_file.read_text()
        cluster.admin("certs")

        cluster.start_agent("a")
        cluster.start_agent("b", tls="stranger/certs")
        wait_for(lambda: "certificate is refused" in cluster.run("actors").stdout, "the stranger to be refused")
        assert actor(cluster, "node-b")["state"] == "down"
        cluster.kill_agent("b")
        cluster.start()

        host, port = nodes["b"]["address"].split(":")
        with socket.create_connection((host, int(port)), timeout=60) as silent:
            assert complete(cluster, [5, 6, 7], 8) == reference(tiny_model, [5, 6, 7], 8)
            assert cluster.admin("inspect", "node-b")["tls"]
            assert silent.recv(1) == b""
        assert cluster.all_ready()
