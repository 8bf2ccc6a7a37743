"""The cluster files that the repository ships, and their JSON Schema."""

import json
import os

import yaml
from commands import troupe
from harness.cluster import ROOT

SCHEMA = json.loads((ROOT / "schema/cluster.schema.json").read_text())
MANIFESTS = {
    (manifest["kind"], manifest["metadata"]["name"]): manifest
    for file in (ROOT / "deploy/kubernetes").rglob("*.yaml")
    for manifest in yaml.safe_load_all(file.read_text())
}
KUBERNETES_FILE = MANIFESTS["ConfigMap", "troupe"]["data"]["cluster.yaml"]
EXAMPLES = sorted((ROOT / "examples").glob("*.yaml"))
SHIPPED = [ROOT / "cluster.yaml", ROOT / "deploy/systemd/cluster.yaml", *EXAMPLES]


def check(file, folder, *options, **variables):
    """`troupe check` on a machine with no network, whose hub cache is in `folder`."""
    environment = {name: value for name, value in os.environ.items() if not name.startswith("HF_")}
    environment |= {"HF_HUB_CACHE": str(folder), "HF_HUB_OFFLINE": "1", "no_proxy": "127.0.0.1", **variables}
    return troupe("check", file, *options, env=environment)
