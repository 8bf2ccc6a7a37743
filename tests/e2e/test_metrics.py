"""/metrics, as promtool and a real Prometheus read it. Expected values are what the clients were told."""

import contextlib
import json
import re
import signal
import subprocess
import sys
import time

import httpx
import pytest
from harness import models
from harness.cluster import ROOT, Cluster, free_port, wait_for
from harness.completions import Stream, complete, random_prompt
from harness.nodes import AgentCluster, Bridge, BridgedCluster, NamespacesUnavailableError, loopback_nodes
from operating import EndlessStream, workers

PROMETHEUS = ROOT / "build/prometheus/usr/bin"
DEPLOY = ROOT / "deploy"
needs_prometheus = pytest.mark.skipif(not PROMETHEUS.is_dir(), reason="tools/test could not fetch Prometheus")


def scrape(cluster):
    response = httpx.get(f"http://{cluster.settings['admin']}/metrics", trust_env=False)
    assert response.status_code == 200
    assert response.headers["content-type"].startswith("text/plain; version=0.0.4")
    return response.text


def total(text, name, **labels):
    samples = re.findall(rf"^troupe_{name}\{{(.*)\}} (\S+)$", text, re.MULTILINE)
    assert samples, name
    return sum(float(value) for own, value in samples if all(f'{key}="{labels[key]}"' in own for key in labels))


def promtool(*arguments, text=None):
    result = subprocess.run([PROMETHEUS / "promtool", *arguments], input=text, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    """A cluster with every pool, and the replies that it has given."""
    folder = tmp_path_factory.mktemp("metrics")
    model = models.random_model(folder / 'a "model"\\é', models.TINY)
    pools = {
        "router": {"replicas": 2},
        "prefill": workers(),
        "decode": workers(),
        "kv_store": {"memory": "16MiB", "disk": "64MiB"},
        "draft": {"tokens": 4},
    }
    settings = {"pools": pools, "routing": {"disaggregate": "always"}, "autoscale": {"interval": "1h"}}
    with Cluster(folder, model, **settings) as cluster:
        replies = [complete(cluster, random_prompt(300, 1), 40, {"connection": "close"}) for _ in range(4)]
        assert cluster.http.post("/v1/completions", json={"prompt": 7}).status_code == 400
        yield cluster, replies


def test_counters_agree_with_the_replies(served):
    cluster, replies = served
    text = scrape(cluster)
    cached = sum(reply.cached_tokens for reply in replies)
    # A reply that was given no draft has no such count.
    drafted = [reply.usage.get("completion_tokens_details", {}) for reply in replies]
    accepted = sum(details.get("accepted_prediction_tokens", 0) for details in drafted)
    assert cached > 0
    assert total(text, "prompt_tokens_total") == total(text, "prefix_cache_queries_total") == 1200
    assert total(text, "prefix_cache_hits_total") == total(text, "prefix_cache_hits_total", tier="worker") == cached
    assert total(text, "generation_tokens_total") == total(text, "request_generation_tokens_sum") == 160
    assert total(text, "spec_decode_num_accepted_tokens_total") == accepted
    assert total(text, "request_success_total") == total(text, "request_success_total", finished_reason="length") == 4
    assert [total(text, "http_responses_total", status=status) for status in (200, 400, 503)] == [4, 1, 0]
    assert [total(text, "request_prompt_tokens_bucket", le=bound) for bound in (200, 500, "+Inf")] == [0, 4, 4]
    assert total(text, "kv_transfer_bytes_total", actor="decode-0") > 0
    assert total(text, "num_requests_running") == total(text, "num_requests_waiting") == 0
    assert total(text, "healthy") == 1


def test_latencies_agree_with_the_traces_and_add_up(served):
    cluster, replies = served
    text = scrape(cluster)
    traces = [cluster.admin("trace", reply.request_id) for reply in replies]
    first = total(text, "time_to_first_token_seconds_sum")
    whole = total(text, "e2e_request_latency_seconds_sum")
    queue, prefill, decode = (
        total(text, f"request_{part}_time_seconds_sum") for part in ("queue", "prefill", "decode")
    )
    assert first == pytest.approx(sum(trace["first_token_ms"] for trace in traces) / 1000, abs=1e-5)
    assert whole == pytest.approx(sum(trace["events"][-1]["at_ms"] for trace in traces) / 1000, abs=1e-5)
    assert min(queue, prefill, decode) > 0
    assert (queue + prefill, first + decode) == pytest.approx((first, whole))
    assert total(text, "request_time_per_output_token_seconds_sum") == pytest.approx(decode / 39)
    assert total(text, "time_to_first_token_seconds_count") == 4
    assert 4 <= total(text, "inter_token_latency_seconds_count") <= 4 * 39


def test_the_manual_lists_every_metric(served):
    served_names = set(re.findall(r"^# TYPE troupe_(\w+)", scrape(served[0]), re.MULTILINE))
    rows = re.findall(r"^\| (`.*?) \|", (ROOT / "docs/monitoring.md").read_text().split("\n## ")[2], re.MULTILINE)
    assert set(re.findall(r"`(\w+)`", "".join(rows))) == served_names


def test_a_failover_is_counted_and_a_frozen_worker_hides_nothing_else(start, small_model):
    cluster = start(small_model, pools={"decode": workers(2)})
    with EndlessStream(cluster) as stream:
        assert total(scrape(cluster), "num_requests_running") == 1
        victim = stream.trace()["decode"]
        cluster.signal(victim, signal.SIGSTOP)
        text = scrape(cluster)
        assert total(text, "actor_up", actor=victim) == 0
        assert total(text, "actor_up", pool="decode") == 1
        assert total(text, "generation_tokens_total") > 0
        cluster.signal(victim, signal.SIGKILL)
        wait_for(lambda: stream.trace()["failovers"], "the failover")
    wait_for(lambda: total(scrape(cluster), "request_cancelled_total") == 1, "the hang-up to be counted")
    wait_for(lambda: total(scrape(cluster), "actor_restarts_total", actor=victim) == 1, "the restart to be counted")
    assert total(scrape(cluster), "failovers_total") == 1


def test_running_and_waiting_count_requests_whatever_their_choices(start, small_model):
    cluster = start(small_model, pools={"decode": workers(max_batch=2)})

    def counts():
        text = scrape(cluster)
        return total(text, "num_requests_running"), total(text, "num_requests_waiting")

    with Stream(cluster, [3], 8000, n=6):
        wait_for(lambda: cluster.admin("inspect", "router-0")["queued"] == 4, "the other choices to queue")
        assert counts() == (1, 0)
        with Stream(cluster, [4], 8000, n=3):
            assert counts() == (1, 1)


def test_a_lost_node_has_no_counters_and_comes_back_with_a_new_start_time(tmp_path, tiny_model):
    with AgentCluster(tmp_path, tiny_model, nodes=loopback_nodes("ab"), pools={"decode": workers(2)}) as cluster:
        cluster.start()
        cluster.kill_agent("b")
        killed = time.time()
        wait_for(lambda: total(scrape(cluster), "actor_up", node="b") == 0, "the node to be missed")
        assert set(re.findall(r'^(\w+)\{.*node="b"', scrape(cluster), re.MULTILINE)) == {"troupe_actor_up"}
        cluster.start()
        assert int(killed) <= total(scrape(cluster), "node_start_time_seconds", node="b") <= time.time()


@pytest.mark.parametrize("host", ["0.0.0.0", "[::]"])
def test_another_machine_needs_the_token(tmp_path, tiny_model, host):
    def status(node, address, token=""):
        script = "import httpx, sys; print(httpx.get(sys.argv[1], headers={'authorization': sys.argv[2]}).status_code)"
        url = f"http://{address}:8001/metrics"
        return int(bridge.output(node, sys.executable, "-c", script, url, f"Bearer {token}".strip()))

    with contextlib.ExitStack() as stack:
        try:
            bridge = stack.enter_context(Bridge("ab"))
        except (NamespacesUnavailableError, FileNotFoundError) as error:
            pytest.skip(f"network namespaces cannot be made here: {error}")
        settings = {"admin": f"{host}:8001", "trusted_network": True, "pools": {"decode": workers(nodes=["a"])}}
        cluster = stack.enter_context(BridgedCluster(tmp_path, tiny_model, bridge, **settings))
        cluster.start()
        token = (cluster.folder / "state/admin_token").read_text().strip()
        first = bridge.hosts["a"]
        assert (status("a", "127.0.0.1"), status("b", first), status("b", first, token)) == (200, 401, 200)


@needs_prometheus
def test_promtool_passes_the_metrics_and_the_rules(served):
    promtool("check", "metrics", text=scrape(served[0]))
    promtool("check", "config", DEPLOY / "prometheus/prometheus.yml")
    promtool("test", "rules", ROOT / "tests/fixtures/alerts_test.yml")


@needs_prometheus
def test_prometheus_has_data_for_every_panel_and_alert(served, tmp_path):
    cluster = served[0]
    config = (DEPLOY / "prometheus/prometheus.yml").read_text()
    for old, new in ("127.0.0.1:8001", cluster.settings["admin"]), ("15s", "1s"):
        config = config.replace(old, new)
    (tmp_path / "prometheus.yml").write_text(config)
    (tmp_path / "alerts.yml").symlink_to(DEPLOY / "prometheus/alerts.yml")
    address = f"127.0.0.1:{free_port()}"
    options = ["--config.file=prometheus.yml", "--storage.tsdb.path=data", f"--web.listen-address={address}"]
    api = httpx.Client(base_url=f"http://{address}/api/v1", trust_env=False)

    def query(expression):
        try:
            response = api.get("query", params={"query": expression})
        except httpx.TransportError:
            return []
        return [] if response.status_code == 503 else response.json()["data"]["result"]

    with api, subprocess.Popen([PROMETHEUS / "prometheus", *options], cwd=tmp_path) as prometheus:
        try:
            healthy = wait_for(
                lambda: query("last_over_time(troupe_healthy[1m]) + rate(troupe_healthy[1m])"), "scrapes"
            )
            assert healthy[0]["metric"]["model_name"] == cluster.settings["model"]
            assert query("sum(troupe_generation_tokens_total)")[0]["value"][1] == "160"
            for panel in json.loads((DEPLOY / "grafana/troupe.json").read_text())["panels"]:
                for target in panel["targets"]:
                    assert query(target["expr"].replace("$__rate_interval", "1m").replace("$instance", ".*")), target
            for rule in api.get("rules").json()["data"]["groups"][0]["rules"]:
                assert rule["state"] == "inactive"
                for name in re.findall(r"troupe_\w+|up\{.*?\}", rule["query"]):
                    assert query(name), rule
        finally:
            prometheus.kill()
