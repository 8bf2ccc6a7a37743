import datetime
import json
import os

from harness import models
from harness.cluster import wait_for
from harness.completions import complete, random_prompt
from operating import workers


def logged(cluster):
    """All that `up` has printed, in whole lines."""
    return [json.loads(line) for line in cluster.log_file.read_text().split("\n")[:-1]]


def actors_that_name(cluster, reply):
    return {line["actor"] for line in logged(cluster) if line.get("request_id") == reply.request_id}


def test_a_request_is_followed_through_every_process(start, tiny_model):
    pools = {"prefill": workers(), "decode": workers(), "kv_store": {"memory": "16MiB", "disk": "64MiB"}}
    cluster = start(tiny_model, log_format="json", pools=pools, routing={"disaggregate": "always"})
    cold = complete(cluster, random_prompt(3000, 1), 4)
    wait_for(lambda: actors_that_name(cluster, cold) == {"router-0", "prefill-0", "decode-0"}, "three actors' lines")
    assert cluster.stop() == 0
    cluster.start()
    warm = complete(cluster, random_prompt(3000, 1), 4)
    wait_for(lambda: {"router-0", "kv_store-0", "decode-0"} <= actors_that_name(cluster, warm), "the store's line")

    for line in logged(cluster):
        assert datetime.datetime.fromisoformat(line["time"]).tzinfo == datetime.UTC
        assert (line["node"], line["level"] in ("info", "warning"), bool(line["message"])) == ("local", True, True)
    merged = cluster.admin("logs", "-n", 1000)
    assert [line["time"] for line in merged] == sorted(line["time"] for line in merged)
    ours = [line for line in merged if line.get("request_id") == cold.request_id]
    assert {line["actor"] for line in ours} == {"router-0", "prefill-0", "decode-0"}
    assert all(json.loads(line)["actor"] == "decode-0" for line in cluster.run("logs", "decode-0").stdout.splitlines())


def test_text_stays_inside_its_line(start, tmp_path):
    model = models.random_model(tmp_path / '"}\\n{"level":"é\u2028%v{}', models.TINY)
    cluster = start(model, log_format="json", pools={"decode": workers()})
    assert cluster.http.post("/v1/completions", json={"prompt": "a secret", "max_tokens": 1}).status_code == 200
    wait_for(lambda: any(os.fspath(model) in line["message"] for line in logged(cluster)), "the model's name")
    wait_for(lambda: any("completed" in line["message"] for line in logged(cluster)), "the request's outcome")
    assert "secret" not in cluster.log_file.read_text()
