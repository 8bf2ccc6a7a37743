"""The commands that a new user meets first."""

import json
import os

import pytest
from commands import failure_of, processes_of, serving, troupe
from harness.cluster import ROOT, Cluster
from harness.completions import complete, random_prompt


def test_serve_needs_no_file(launch, tmp_path, tiny_model, reference, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    cluster = Cluster(tmp_path, tiny_model)
    serving(launch(cluster, "serve", tiny_model, "--listen", cluster.settings["listen"]))
    assert complete(cluster, [5, 6], 20) == reference(tiny_model, [5, 6], 20)

    cluster.file = cluster.log_file.read_text().partition(" -f ")[2].splitlines()[0]
    (worker,) = cluster.actors("decode")
    assert cluster.admin("inspect", worker["id"])["threads"] == len(os.sched_getaffinity(0))
    assert cluster.run("down").returncode == 0
    assert cluster.process.wait(60) == 0
    assert processes_of(cluster) == set()


def test_check_accepts_the_repositorys_file():
    result = troupe("check", "cluster.yaml", cwd=ROOT)
    assert (result.returncode, result.stderr) == (0, "")
    assert "1 prefill, 1 decode" in result.stdout


@pytest.mark.parametrize(("size", "size_bytes"), [("2GiB", 2**31), ("2 GB", 2 * 10**9), ("2g", 2**31)])
def test_check_reads_a_file_from_windows_with_anchors(tmp_path, tiny_model, size, size_bytes):
    text = f"model: {tiny_model}\npools:\n  prefill: &worker {{kv_cache: {size}}}\n  decode: *worker\n"
    (tmp_path / "cluster.yaml").write_text(text, encoding="utf-8-sig", newline="\r\n")
    pools = json.loads(troupe("check", tmp_path / "cluster.yaml", "--json").stdout)["pools"]
    assert pools["decode"]["kv_cache_bytes"] == size_bytes


def test_render_prints_the_prompt_that_is_served(pair, tiny_model, tmp_path):
    request = {"messages": [{"role": "user", "content": "Héllo <b>"}]}
    (tmp_path / "request.json").write_text(json.dumps(request), encoding="utf-8-sig")
    prompt = troupe("render", tiny_model, tmp_path / "request.json").stdout
    assert prompt == "<|im_start|>user\nHéllo <b><|im_end|>\n<|im_start|>assistant\n"
    assert (
        pair.http.post("/tokenize", json=request).json() == pair.http.post("/tokenize", json={"prompt": prompt}).json()
    )

    (tmp_path / "own.jinja").write_text("[{{ messages[0].content | upper }}]")
    own = troupe("render", tiny_model, "-", "--chat-template", tmp_path / "own.jinja", input=json.dumps(request))
    assert own.stdout == "[HÉLLO <B>]"


def test_random_checkpoint_is_decided_by_its_seed(tmp_path, tiny_model):
    def weights(name, *options):
        assert troupe("random-checkpoint", tiny_model / "config.json", tmp_path / name, *options).returncode == 0
        return (tmp_path / name / "model.safetensors").read_bytes()

    assert weights("a", "--seed", 1) == weights("b", "--seed", 1) != weights("c", "--seed", 2)
    assert b'"F32"' in weights("d", "--dtype", "f32")


def test_k1_sharded_and_linked_checkpoints_serve_the_same(tmp_path, tiny_model, sharded_model, start, reference):
    linked = tmp_path / "linked"
    linked.mkdir()
    for file in sharded_model.iterdir():
        (linked / file.name).symlink_to(file)
    assert complete(start(linked), [5, 6], 20) == reference(tiny_model, [5, 6], 20)


def test_actors_inspect_and_trace_speak_json_and_text(pair):
    request_id = complete(pair, random_prompt(200, 12), 5).request_id
    actors = {actor["id"]: actor for actor in pair.admin("actors")}
    assert {"router-0", "prefill-0", "decode-0"} <= actors.keys()
    assert {(actor["node"], actor["state"]) for actor in actors.values()} == {("local", "ready")}
    table = pair.run("actors").stdout
    for name, actor in actors.items():
        assert name in table and str(actor["pid"]) in table
        assert name in pair.run("inspect", name).stdout

    worker = pair.admin("inspect", "decode-0")
    blocks = worker["blocks"]
    assert (worker["requests"], worker["ranks"]) == (0, [actors["decode-0"]["pid"]])
    assert blocks["cached"] > 0 and blocks["free"] + blocks["cached"] == blocks["total"]
    assert all(word in pair.run("trace", request_id).stdout for word in ("prefill-0", "decode-0", "199"))


@pytest.mark.parametrize(
    ("arguments", "status", "word"),
    [
        (["inspect", "decode-9"], 3, "decode-9"),
        (["trace", "nonsense"], 3, "nonsense"),
        (["actros"], 2, "actors"),
        (["trace"], 2, "REQUEST_ID"),
    ],
)
def test_a_mistaken_command_gets_one_line(pair, arguments, status, word):
    result = pair.run(*arguments)
    assert (result.returncode, result.stdout, result.stderr.count("\n")) == (status, "", 1)
    assert word in result.stderr


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["serve", "no such/folder"], "troupe: MODEL: 'no such/folder' is neither"),
        (["serve", "MODEL/config.json"], "troupe: MODEL: "),
        (["render", "MODEL", "."], ". is a folder"),
        (["render", "MODEL", "-", "--chat-template", "absent"], "absent: No such file"),
        (["render", "MODEL", "-", "--chat-template", "."], "it is a folder"),
    ],
)
def test_a_wrong_path_is_explained_as_it_was_typed(tmp_path, tiny_model, arguments, words):
    result = troupe(*(word.replace("MODEL", str(tiny_model)) for word in arguments), cwd=tmp_path, input="{}")
    assert (result.returncode in (2, 3), result.stderr.count("\n")) == (True, 1)
    assert words in result.stderr


def test_an_unwritable_home_names_the_way_out(launch, tmp_path, tiny_model, monkeypatch):
    (tmp_path / "a file").touch()
    monkeypatch.setenv("HOME", str(tmp_path / "a file"))
    monkeypatch.delenv("XDG_STATE_HOME", raising=False)
    cluster = Cluster(tmp_path, tiny_model)
    assert "XDG_STATE_HOME" in failure_of(launch(cluster, "serve", tiny_model, "--listen", cluster.settings["listen"]))


def test_dashboard_prints_the_address_of_a_cluster_that_answers(pair, tmp_path, tiny_model):
    token = (pair.folder / "state/admin_token").read_text().strip()
    url = f"http://{pair.settings['admin']}/#token={token}"
    assert pair.run("dashboard").stdout == url + "\n"
    assert pair.admin("dashboard") == {"url": url}

    stopped = Cluster(tmp_path, tiny_model).run("dashboard")
    assert (stopped.returncode, stopped.stdout) == (5, "")
    assert "no cluster is running" in stopped.stderr
