"""The commands that look at a cluster."""

import json
import os
import pty
import select
import signal
import subprocess

import pytest
from harness.cluster import BINARY, Cluster
from harness.completions import complete, random_prompt
from operating import assert_refused, pids, wait_for_log, wait_for_restart, workers

ACTORS = ["router-0", "prefill-0", "decode-0", "controller", "node-local"]


@pytest.fixture(scope="module")
def cluster(tmp_path_factory, tiny_model):
    settings = {"pools": {"prefill": workers(), "decode": workers()}, "routing": {"disaggregate": "always"}}
    with Cluster(tmp_path_factory.mktemp("inspected"), tiny_model, **settings) as running:
        yield running


def test_status_and_top_show_every_actor(cluster):
    assert [(row["id"], row["state"]) for row in cluster.admin("actors")] == [(name, "ready") for name in ACTORS]
    for command, shown in {"status": ACTORS, "actors": ACTORS, "top": ACTORS[:3]}.items():
        first_words = [line.split()[0] for line in cluster.run(command).stdout.splitlines() if line]
        assert set(shown) <= set(first_words)
    assert cluster.run("status").stdout.splitlines()[0].endswith(": healthy")


def test_top_on_a_terminal_redraws_until_q(cluster):
    terminal, program_side = pty.openpty()
    with subprocess.Popen([BINARY, "top", "-f", cluster.file], stdin=program_side, stdout=program_side) as top:
        os.close(program_side)
        try:
            drawn = b""
            while drawn.count(b"decode-0") < 2:
                assert select.select([terminal], [], [], 60)[0]
                drawn += os.read(terminal, 65536)
            os.write(terminal, b"q")
            assert top.wait(60) == 0
        finally:
            top.kill()
            os.close(terminal)


def test_inspect_knows_every_kind_of_actor(cluster):
    reply = complete(cluster, random_prompt(321, 1), 2)
    router, prefill, decode, controller, node = (cluster.admin("inspect", name) for name in ACTORS)
    assert reply.request_id in router["recent_requests"]
    assert [peer["actor"] for peer in router["peers"]] == ["decode-0", "prefill-0"]
    for worker in (prefill, decode):
        blocks = worker["blocks"]
        assert blocks["total"] == blocks["free"] + blocks["cached"] + blocks["pinned"]
        assert worker["ranks"] == [worker["pid"]]
    (peer,) = decode["peers"]
    assert (peer["actor"], bool(peer["transport"])) == ("prefill-0", True)
    assert peer["pulled_bytes"] >= 10 * decode["block_bytes"]
    assert controller["config"] == str(cluster.file)
    assert (node["pid"], sorted(node["children"])) == (cluster.process.pid, sorted(ACTORS[:4]))
    for name in ACTORS:
        assert cluster.run("inspect", name).stdout.split()[:2] == ["id", name]


def test_logs_are_merged_and_followed_and_hold_no_prompt(cluster):
    first = complete(cluster, "a private matter", 2)
    lines = cluster.admin("logs", "-n", 1000)
    assert {"router-0", "decode-0", "node-local"} <= {line["actor"] for line in lines}
    assert [line["time"] for line in lines] == sorted(line["time"] for line in lines)
    assert "private" not in json.dumps(lines)

    command = [BINARY, "logs", "router-0", "--follow", "-f", cluster.file]
    with subprocess.Popen(["timeout", "60", *command], stdout=subprocess.PIPE, text=True) as following:
        try:
            assert any(first.request_id in line for line in following.stdout)
            second = complete(cluster, "another", 2)
            assert any(second.request_id in line for line in following.stdout)
        finally:
            following.terminate()


@pytest.mark.parametrize(
    ("arguments", "exit_code", "cause"),
    [
        ("inspect decode-9", 3, "no actor 'decode-9'"),
        ("logs decode-9", 3, "no actor 'decode-9'"),
        ("drain decode-9", 3, "decode-9"),
        ("drain controller", 3, "no router, worker, store or drafter"),
        ("trace nonsense", 3, "x-request-id"),
        ("trace router-0-00", 3, "no request"),
        ("scale decod 2", 2, "did you mean 'decode'"),
        ("scale decode 0", 2, "from 1 to"),
        ("scale decode many", 2, "many"),
        ("drain router-0", 2, "is the last"),
        ("move decode-0 router", 2, "only a worker"),
    ],
)
def test_a_mistake_has_its_exit_code_and_one_line(cluster, arguments, exit_code, cause):
    result = cluster.run(*arguments.split(), "--json")
    assert_refused(result, exit_code, cause)
    assert result.stderr.count("\n") == 1


def test_status_answers_while_an_actor_is_frozen_and_its_log_outlives_it(start, tiny_model):
    cluster = start(tiny_model, pools={"decode": workers(2)})
    pid = pids(cluster)["decode-1"]
    os.kill(pid, signal.SIGSTOP)
    rows = {row["id"]: row for row in cluster.admin("status", "--timeout", "60s")["actors"]}
    assert "does not answer" in rows["decode-1"]["error"]
    os.kill(pid, signal.SIGKILL)
    wait_for_restart(cluster, "decode-1", pid)
    assert cluster.admin("inspect", "decode-1")["restarts"] == 1
    assert cluster.run("logs", "decode-1").stdout.count("ready on") == 2


def test_status_gives_the_port_that_the_system_chose(tmp_path, launch, tiny_model):
    cluster = launch(Cluster(tmp_path, tiny_model, listen="127.0.0.1:0", pools={"decode": workers()}))
    wait_for_log(cluster, "serving")
    assert cluster.http.get(f"http://{cluster.admin('status')['listen']}/health").status_code == 200
