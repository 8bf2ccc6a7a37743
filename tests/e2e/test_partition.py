"""Three nodes in network namespaces, with mutual TLS."""

import contextlib

import pytest
from harness.cluster import wait_for
from harness.completions import complete, random_prompt
from harness.nodes import Bridge, BridgedCluster, NamespacesUnavailableError
from operating import EndlessStream, actor, pids, trace, workers


@pytest.fixture
def cluster(tmp_path, small_model):
    pools = {"router": {"replicas": 2, "nodes": ["a", "b"]}, "prefill": workers(nodes=["a"])}
    pools["decode"] = workers(2, nodes=["b", "c"])
    settings = {"pools": pools, "tls": "certs", "routing": {"disaggregate": "always"}}
    with contextlib.ExitStack() as stack:
        try:
            bridge = stack.enter_context(Bridge("abc"))
        except (NamespacesUnavailableError, FileNotFoundError) as error:
            pytest.skip(f"network namespaces cannot be made here: {error}")
        cluster = stack.enter_context(BridgedCluster(tmp_path, small_model, bridge, **settings))
        cluster.admin("certs")
        cluster.start()
        wait_for(lambda: len(cluster.admin("inspect", "router-0")["peers"]) == 3, "the router to reach every worker")
        yield cluster


def listening(cluster, node):
    return {line.split()[4] for line in cluster.bridge.output(node, "ss", "-Hltun").splitlines()}


def test_kv_goes_over_tcp_and_nodes_listen_only_on_their_own_address(cluster, reference, small_model):
    prompt = random_prompt(300, 1)
    reply = complete(cluster, prompt, 8)
    assert reply == reference(small_model, prompt, 8)
    found = trace(cluster, reply)
    assert (found["pulled_tokens"], found["recomputed_tokens"]) == (299, 0)
    (peer,) = cluster.admin("inspect", found["decode"])["peers"]
    assert peer["actor"] == "prefill-0"
    assert "tcp" in peer["transport"]

    doors = {cluster.settings["listen"], cluster.settings["admin"]}
    for node, host in cluster.bridge.hosts.items():
        assert {address.rpartition(":")[0] for address in listening(cluster, node) - doors} == {host}


def test_a_node_whose_router_is_drained_refuses_connections_instead_of_holding_them(cluster):
    cluster.admin("drain", "router-1")
    wait_for(lambda: cluster.settings["listen"] not in listening(cluster, "b"), "the port to close")
    cluster.admin("resume", "router-1")
    assert cluster.settings["listen"] in listening(cluster, "b")


def test_a_stream_outlives_a_partition_and_the_node_comes_back_with_its_cache(cluster, reference, small_model):
    before = pids(cluster)
    with EndlessStream(cluster) as stream:
        first = stream.trace()["decode"]
        node = actor(cluster, first)["node"]
        cluster.bridge.unplug(node)
        wait_for(lambda: stream.trace()["decode"] != first, "the stream to move")
        wait_for(lambda: actor(cluster, f"node-{node}")["state"] == "down", "the node to be missed")
        assert cluster.healthy()
        stream.catch_up()
        stream.assert_is_reference(reference)

    cluster.bridge.plug(node)
    wait_for(lambda: cluster.all_ready() and len(cluster.admin("inspect", "router-0")["peers"]) == 3, "the node")
    wait_for(cluster.is_clean, "a clean ledger")
    assert pids(cluster) == before
    assert cluster.admin("inspect", first)["blocks"]["cached"] > 0

    cluster.admin("drain", stream.trace()["decode"])
    prompt = random_prompt(300, 2)
    reply = complete(cluster, prompt, 8)
    assert reply == reference(small_model, prompt, 8)
    assert (trace(cluster, reply)["decode"], trace(cluster, reply)["pulled_tokens"]) == (first, 299)
