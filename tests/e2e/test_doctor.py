"""`troupe doctor` on a machine with real faults. Its check of the fabric is in test_cache_commands.py."""

import json
import os
import shutil
import socket
import subprocess
from pathlib import Path

import pytest
from commands import serving, troupe
from conftest import WORKER, limits_address_space
from harness.cluster import BINARY, Cluster, free_port
from harness.nodes import Bridge, NamespacesUnavailableError

STORE = {"memory": "16MiB", "disk": "64MiB"}


def examine(*arguments, prefix=(), cwd=None, **variables):
    """The findings by name, once the exit code and the complaint are seen to agree with them."""
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("HF_", "UCX_"))}
    command = [*prefix, BINARY, "doctor", "--json", *arguments]
    result = subprocess.run(command, capture_output=True, text=True, timeout=120, cwd=cwd, env=environment | variables)
    checks = json.loads(result.stdout)["checks"]
    assert all((check["status"] == "ok") == (check["remedy"] is None) for check in checks)
    problems = ", ".join(check["name"] for check in checks if check["status"] == "problem")
    expected = (5, f"troupe: this machine has problems: {problems}\n") if problems else (0, "")
    assert (result.returncode, result.stderr) == expected
    return {check["name"]: f"{check['status']}: {check['detail']} -> {check['remedy']}" for check in checks}


def problems(findings):
    return [name for name, finding in findings.items() if finding.startswith("problem")]


def mounted(options, folder):
    folder.mkdir()
    prefix = ["unshare", "-rm", "sh", "-c", f'mount {options} none "$0" && exec "$@"', folder]
    if subprocess.run([*prefix, "true"]).returncode != 0:
        pytest.skip("mount namespaces cannot be made here")
    return prefix


@pytest.fixture
def cluster(tmp_path, tiny_model):
    return Cluster(tmp_path, tiny_model, device="cpu", pools={"decode": WORKER, "kv_store": STORE})


@pytest.fixture
def bridge():
    try:
        with Bridge("ab") as made:
            yield made
    except (NamespacesUnavailableError, FileNotFoundError) as error:
        pytest.skip(f"network namespaces cannot be made here: {error}")


def test_a_sound_machine_passes_and_is_left_as_it_was(cluster):
    before = (sorted(cluster.folder.rglob("*")), cluster.folder.stat().st_mtime_ns)
    findings = examine("-f", cluster.file)
    names = "cpu memory gpus ucx locked_memory open_files listen_port admin_port state_dir disk_io model"
    assert (list(findings), problems(findings)) == (names.split(), [])
    assert f" {len(os.sched_getaffinity(0))} core" in findings["cpu"]
    assert "tcp" in findings["ucx"]
    assert "free" in findings["listen_port"]

    text = troupe("-f", cluster.file, "doctor").stdout
    assert all(f" {name} " in text for name in findings)
    assert "The fabric was not checked: no cluster is running" in text
    assert cluster.admin("doctor")["fabric"] is None
    assert (sorted(cluster.folder.rglob("*")), cluster.folder.stat().st_mtime_ns) == before


def test_with_no_file_the_defaults_are_checked(tmp_path, bridge):
    findings = examine(prefix=[*bridge.inside("a"), "env", "-C", tmp_path], XDG_STATE_HOME=str(tmp_path))
    assert problems(findings) == []
    assert "127.0.0.1:8000; free" in findings["listen_port"]
    assert f"{tmp_path}/troupe/8000" in findings["state_dir"]
    assert list(tmp_path.iterdir()) == []
    for arguments in (["--fabric"], ["-f", "absent.yaml"]):
        assert troupe("doctor", *arguments, cwd=tmp_path).returncode == 3


def test_a_running_cluster_holds_its_ports_and_has_its_fabric_checked(cluster, launch):
    serving(launch(cluster))
    findings = examine("-f", cluster.file)
    assert problems(findings) == []
    assert all("held by this cluster" in findings[name] for name in ("listen_port", "admin_port"))
    assert cluster.admin("doctor")["fabric"][0]["bytes"] > 0
    assert "local -> local: " in cluster.run("doctor").stdout
    assert list(cluster.admin("doctor", "--fabric")) == ["fabric"]

    refused = troupe("doctor", "-f", cluster.file, env=os.environ | {"TROUPE_ADMIN_TOKEN": "wrong"})
    assert refused.returncode == 2
    assert "refused the admin token" in refused.stderr

    model = cluster.settings["model"]
    cluster.write(model=model + "/.")
    assert problems(examine("-f", cluster.file)) == ["listen_port", "admin_port"]
    cluster.write(model=model, state_dir=str(cluster.folder / "another"))
    assert problems(examine("-f", cluster.file)) == ["listen_port", "admin_port"]


def test_an_occupied_port_is_a_problem_for_its_own_node_only(cluster):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        addresses = {"a": free_port(), "b": taken.getsockname()[1]}
        cluster.write(nodes={name: {"address": f"127.0.0.1:{port}"} for name, port in addresses.items()})
        assert problems(examine("-f", cluster.file)) == []
        findings = examine("-f", cluster.file, "--name", "b")
    assert problems(findings) == ["node_port"]
    assert "held by something else" in findings["node_port"]
    assert "admin_port" not in findings
    assert cluster.run("doctor", "--name", "c").returncode == 2


def test_each_machine_of_two_knows_which_node_it_is(cluster, bridge):
    nodes = {name: {"address": f"{bridge.hosts[name]}:7000"} for name in "ab"}
    cluster.write(nodes=nodes, trusted_network=True)
    assert problems(examine("-f", cluster.file, prefix=bridge.inside("b"))) == ["node"]
    findings = examine("-f", cluster.file, "--name", "b", prefix=bridge.inside("b"), UCX_TLS="tcp")
    assert problems(findings) == []
    assert findings["ucx"].startswith("warning") and "on eth0: tcp; no RDMA" in findings["ucx"]


@pytest.mark.parametrize(
    ("settings", "prefix", "name"),
    [
        ({"pools": {"decode": WORKER | {"device": "cuda"}}}, ["env", "CUDA_VISIBLE_DEVICES="], "gpus"),
        ({"pools": {"decode": WORKER | {"cpus": [1000]}}}, [], "cpu"),
        ({"pools": {"decode": {"kv_cache": "100TiB"}}}, [], "memory"),
        ({"pools": {"decode": WORKER, "kv_store": {"memory": "100TiB"}}}, [], "memory"),
        pytest.param(
            {"pools": {"decode": {"kv_cache": "512MiB"}}},
            ["prlimit", f"--as={2**30}"],
            "memory",
            marks=limits_address_space,
        ),
        ({}, ["prlimit", "--nofile=20"], "open_files"),
        ({}, ["env", "UCX_TLS=nothing"], "ucx"),
        ({}, ["env", "TROUPE_INSTRUCTION_SET=nothing"], "cpu"),
        ({"state_dir": "cluster.yaml/state"}, [], "state_dir"),
        ({"model": "./absent"}, [], "model"),
        ({"chat_template": "absent.jinja"}, [], "chat_template"),
        ({"pools": {"decode": WORKER, "draft": {"method": "model", "model": "./absent"}}}, [], "draft_model"),
        ({"pools": {"decode": WORKER, "draft": {"method": "eagle3", "model": "./absent"}}}, [], "draft_model"),
        ({"tls": "certs"}, [], "tls"),
        ({"model": "absent/model"}, ["env", "HF_HUB_OFFLINE=1"], "model"),
    ],
)
def test_a_problem_is_what_keeps_the_cluster_from_starting(cluster, launch, settings, prefix, name):
    cluster.write(**settings)
    assert problems(examine("-f", cluster.file, prefix=prefix)) == [name]
    assert launch(cluster, prefix=prefix).process.wait(60) != 0


@pytest.mark.parametrize(
    ("settings", "prefix", "name", "start"),
    [
        ({}, ["prlimit", "--nofile=100"], "open_files", "warning: up to 100;"),
        ({}, ["prlimit", "--nofile=100:1000"], "open_files", "ok: up to 1000 "),
        ({}, ["prlimit", "--memlock=65536"], "locked_memory", "ok: 64 KiB;"),
        ({}, ["env", "TROUPE_INSTRUCTION_SET=portable"], "cpu", "warning"),
        ({"pools": {"decode": {"threads": 1024}}}, [], "cpu", "warning"),
        ({"model": "absent/model"}, [], "model", "warning: absent/model is not in the cache"),
    ],
)
def test_lesser_faults_do_not_fail(cluster, settings, prefix, name, start):
    cluster.write(**settings)
    findings = examine("-f", cluster.file, prefix=prefix, HF_HUB_CACHE=str(cluster.folder / "hub"))
    assert problems(findings) == []
    assert findings[name].startswith(start)


@pytest.mark.parametrize(
    ("options", "words"),
    [("-t tmpfs -o size=32m", "32 MiB free; stores may take 64 MiB more"), ("-t tmpfs -o ro", "Read-only")],
)
def test_a_small_or_read_only_state_folder(cluster, options, words):
    findings = examine("-f", cluster.file, prefix=mounted(options, cluster.folder / "state"))
    assert problems(findings) == ["state_dir"]
    assert words in findings["state_dir"]


def test_what_the_stores_hold_already_needs_no_room(cluster):
    fill = ["sh", "-c", 'mkdir -p "$0" && head -c 48M /dev/zero > "$0/segment" && exec "$@"']
    state = cluster.folder / "state"
    findings = examine("-f", cluster.file, prefix=[*mounted("-t tmpfs -o size=80m", state), *fill, state / "kv/0"])
    assert findings["state_dir"].startswith(f"ok: {state}; 32 MiB free; stores may take 16 MiB more")


def test_a_file_system_without_direct_io(cluster):
    findings = examine("-f", cluster.file, prefix=mounted("-t ramfs", cluster.folder / "state"))
    assert findings["disk_io"].startswith("warning: no direct I/O")


def test_damaged_weights_and_an_unwritable_cache(cluster, tiny_model):
    copy = Path(shutil.copytree(tiny_model, cluster.folder / "model"))
    os.truncate(copy / "model.safetensors", 5000)
    cluster.write(model=str(copy))
    assert problems(examine("-f", cluster.file)) == ["model"]
    cluster.write(model="absent/model")
    findings = examine("-f", cluster.file, HF_HUB_CACHE=str(cluster.file / "hub"))
    assert findings["model"].startswith("problem") and "HF_HUB_CACHE" in findings["model"]
