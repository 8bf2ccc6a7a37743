"""What a cluster remembers of `scale` and `drain`."""

import signal

import pytest
from harness.cluster import wait_for
from harness.completions import complete
from harness.nodes import AgentCluster, loopback_nodes, wait_until_ended
from operating import pids, states, wait_for_log, workers


def test_changes_outlast_the_controller_and_its_agent_but_not_up(tmp_path, tiny_model):
    with AgentCluster(tmp_path, tiny_model, nodes=loopback_nodes("a"), pools={"decode": workers()}) as cluster:
        cluster.start()
        cluster.admin("scale", "decode", 3)
        cluster.admin("drain", "decode-1")
        changed = {"decode-0": "ready", "decode-1": "draining", "decode-2": "ready"}
        before = pids(cluster)

        wait_until_ended([cluster.signal("controller", signal.SIGKILL)])
        wait_for(lambda: cluster.run("actors").returncode == 0 and states(cluster, "decode") == changed, "the state")
        assert pids(cluster)["decode-2"] == before["decode-2"]

        running = list(pids(cluster).values())
        cluster.kill_agent("a")
        wait_until_ended(running)
        cluster.start_agent("a")
        wait_for(lambda: cluster.healthy() and states(cluster, "decode") == changed, "the state")

        cluster.admin("down")
        assert cluster.agents["a"].wait(60) == 0
        cluster.launch()
        cluster.agents["a"] = cluster.process
        cluster.start()
        assert states(cluster, "decode") == {"decode-0": "ready"}


DAMAGE = {
    "emptied": lambda saved: b"",
    "cut": lambda saved: saved[: len(saved) // 2],
    "zeroed": lambda saved: bytes(len(saved)),
    "one letter changed": lambda saved: saved.replace(b"local", b"locel"),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_saved_state_is_named_and_serving_goes_on(start, tiny_model, damage):
    cluster = start(tiny_model, pools={"decode": workers()})
    before = pids(cluster)
    saved = cluster.folder / "state/desired_state"
    saved.write_bytes(DAMAGE[damage](saved.read_bytes()))
    cluster.signal("controller", signal.SIGKILL)
    wait_for_log(cluster, f"{saved}: it is damaged; remove it")
    assert complete(cluster, [5, 6, 7], 2).finish_reason == "length"

    saved.unlink()
    wait_for(lambda: cluster.run("actors").returncode == 0 and pids(cluster)["decode-0"], "a new controller")
    assert pids(cluster)["decode-0"] == before["decode-0"]
