"""`troupe up` starting another node's agent."""

import os
import signal

import pytest
from harness.cluster import Cluster, wait_for
from harness.completions import complete
from harness.nodes import loopback_nodes, wait_until_ended
from harness.sshd import Sshd, why_no_sshd
from operating import actor, apply, pids, wait_for_restart, workers


@pytest.fixture(autouse=True)
def sshd(tmp_path, monkeypatch):
    if reason := why_no_sshd():
        pytest.skip(reason)
    with Sshd(tmp_path / "ssh") as server:
        monkeypatch.setenv("PATH", str(server.programs), prepend=os.pathsep)
        yield


def remote_worker(**node):
    nodes = loopback_nodes("ab")
    nodes["b"] |= {"ssh": "there", **node}
    return {"nodes": nodes, "pools": {"decode": workers(nodes=["b"])}}


def test_a_remote_agent_is_started_again_and_stopped_with_the_cluster(tmp_path, reference, tiny_model):
    # The file's path goes through the remote shell.
    with Cluster(tmp_path / "it's a $folder", tiny_model, **remote_worker()) as cluster:
        first = pids(cluster)
        cluster.signal("node-b", signal.SIGKILL)
        wait_until_ended([first["decode-0"]])
        wait_for_restart(cluster, "decode-0", first["decode-0"])
        assert complete(cluster, [5, 6, 7], 8) == reference(tiny_model, [5, 6, 7], 8)
        running = list(pids(cluster).values())
        assert cluster.stop() == 0
        wait_until_ended(running)


def test_nothing_outlives_a_killed_up(start, tiny_model):
    cluster = start(tiny_model, **remote_worker())
    running = list(pids(cluster).values())
    cluster.process.kill()
    wait_until_ended(running)


@pytest.mark.parametrize(
    ("node", "cause"), [({"ssh": "nowhere"}, "Connection refused"), ({"binary": "/no/troupe"}, "/no/troupe")]
)
def test_up_fails_with_the_reason_when_ssh_does(tmp_path, launch, tiny_model, node, cause):
    cluster = launch(Cluster(tmp_path / "cluster", tiny_model, **remote_worker(**node)))
    assert cluster.process.wait(60) == 5
    assert cause in cluster.log_file.read_text()
    assert "troupe: node b: its agent, run over ssh, exited" in cluster.log_file.read_text()


def test_apply_starts_and_stops_a_remote_agent(start, tiny_model):
    nodes = remote_worker()["nodes"]
    cluster = start(tiny_model, nodes={"a": nodes["a"]}, pools={"decode": workers()})
    apply(cluster, nodes=nodes, pools={"decode": workers(2)})
    assert (actor(cluster, "decode-1")["node"], actor(cluster, "decode-1")["state"]) == ("b", "ready")
    remote = [pids(cluster)[name] for name in ("node-b", "decode-1")]
    apply(cluster, nodes={"a": nodes["a"]})
    wait_until_ended(remote)
    assert [(row["node"], row["state"]) for row in cluster.actors("decode")] == [("a", "ready")] * 2
    wait_for(cluster.healthy, "health")
