"""What an API server cannot see in deploy/kubernetes: that the manifests agree with each other and with Troupe."""

import signal
import subprocess

import pytest
import yaml
from cluster_files import KUBERNETES_FILE, MANIFESTS, check
from harness.cluster import wait_for
from harness.nodes import Bridge, BridgedCluster, NamespacesUnavailableError

SETTINGS = yaml.safe_load(KUBERNETES_FILE)
PODS = MANIFESTS["StatefulSet", "troupe"]
(CONTAINER,) = PODS["spec"]["template"]["spec"]["containers"]
PORTS = {port["name"]: port["containerPort"] for port in CONTAINER["ports"]}
NAMES = [f"troupe-{number}" for number in range(PODS["spec"]["replicas"])]


def test_the_config_maps_file_passes_and_names_the_pods(tmp_path):
    (tmp_path / "cluster.yaml").write_text(KUBERNETES_FILE)
    result = check(tmp_path / "cluster.yaml", tmp_path)
    assert (result.returncode, result.stderr) == (0, "")

    service = MANIFESTS["Service", PODS["spec"]["serviceName"]]
    assert service["spec"]["publishNotReadyAddresses"] and PODS["spec"]["podManagementPolicy"] == "Parallel"
    domain = "{name}.{namespace}.svc.cluster.local".format(**service["metadata"])
    assert SETTINGS["nodes"] == {name: {"address": f"{name}.{domain}:{PORTS['agent']}"} for name in NAMES}
    assert (SETTINGS["listen"], SETTINGS["admin"]) == (f"0.0.0.0:{PORTS['api']}", f"0.0.0.0:{PORTS['admin']}")
    mounts = {mount["name"]: mount["mountPath"] for mount in CONTAINER["volumeMounts"]}
    assert (mounts["state"], mounts["certs"]) == (SETTINGS["state_dir"], f"{mounts['config']}/{SETTINGS['tls']}")


@pytest.fixture
def pods(tmp_path, tiny_model):
    """The ConfigMap's cluster, with a network namespace for each pod."""
    settings = {key: SETTINGS[key] for key in ("listen", "admin", "tls", "pools")}
    try:
        with Bridge(NAMES) as bridge, BridgedCluster(tmp_path, tiny_model, bridge, **settings) as cluster:
            cluster.admin("certs")
            (tmp_path / "state").mkdir()
            (tmp_path / "state/admin_token").write_text("from-the-secret")
            yield cluster
    except NamespacesUnavailableError as error:
        pytest.skip(f"no network namespaces: {error}")


def send(pods, name, port, request=""):
    """What a pod answers to its neighbour."""
    address = f"TCP:{pods.bridge.hosts[name]}:{PORTS[port]}" + (",shut-none" if request else "")
    command = [*pods.on_node(NAMES[1]), "socat", "-t", "30" if request else "0", "-", address]
    return subprocess.run(command, input=request, capture_output=True, text=True, timeout=60)


def passes(pods, name, probe_name):
    probe = CONTAINER[probe_name]
    if "tcpSocket" in probe:
        return send(pods, name, probe["tcpSocket"]["port"]).returncode == 0
    reply = send(pods, name, probe["httpGet"]["port"], f"GET {probe['httpGet']['path']} HTTP/1.0\r\n\r\n")
    return reply.stdout.split()[1:2] == ["200"]


def test_probes_and_scrapes_through_a_start_and_the_restart_of_a_pod(pods):
    first, *_, last = NAMES
    for name in (last, first):
        pods.start_agent(name)
        wait_for(lambda name=name: passes(pods, name, "startupProbe"), f"{name} to start")
        assert passes(pods, name, "livenessProbe")
        assert name == first or not passes(pods, name, "readinessProbe")
    pods.start()
    wait_for(lambda: all(passes(pods, name, "readinessProbe") for name in NAMES), "every pod to be ready")

    (endpoint,) = MANIFESTS["ServiceMonitor", "troupe"]["spec"]["endpoints"]
    scrape = "GET /metrics HTTP/1.0\r\nAuthorization: Bearer from-the-secret\r\n\r\n"
    assert "\ntroupe_" in send(pods, first, endpoint["port"], scrape).stdout

    pods.agents[first].send_signal(signal.SIGTERM)
    assert pods.agents.pop(first).wait(PODS["spec"]["template"]["spec"]["terminationGracePeriodSeconds"]) == 0
    assert passes(pods, last, "readinessProbe") and passes(pods, last, "livenessProbe")
    pods.start_agent(first)
    wait_for(lambda: passes(pods, first, "readinessProbe"), f"{first} to be ready again")
    assert "refused 10." not in pods.log_file.read_text()
