"""schema/cluster.schema.json against the parser, whose error messages list its keys, choices and ranges."""

import json
import re

import pytest
import yaml
from cluster_files import KUBERNETES_FILE, SCHEMA, SHIPPED, check
from harness.cluster import ROOT
from jsonschema import Draft7Validator

VALIDATOR = Draft7Validator(SCHEMA)


def resolved(part):
    if "$ref" not in part:
        return part
    own = {name: value for name, value in part.items() if name != "$ref"}
    return resolved(SCHEMA["definitions"][part["$ref"].rpartition("/")[2]]) | own


def walk(part, path=()):
    part = resolved(part)
    yield path, part
    children = {"a": part["additionalProperties"]} if path == ("nodes",) else part.get("properties", {})
    for name, child in children.items():
        yield from walk(child, (*path, name))


PARTS = dict(walk(SCHEMA))


def nested(path, value):
    return {path[0]: nested(path[1:], value)} if path else value


def listed(text):
    return set(re.split(", | or ", text))


@pytest.fixture
def complaint(tmp_path):
    """complaint(text) is what `troupe check` says against a file, or nothing."""

    def check_text(text):
        (tmp_path / "cluster.yaml").write_text(text)
        result = check(tmp_path / "cluster.yaml", tmp_path)
        assert result.returncode in (0, 2), result.stderr
        return result.stderr.strip() if result.returncode else ""

    return check_text


def test_the_schema_is_valid_and_describes_every_key():
    Draft7Validator.check_schema(SCHEMA)
    assert [path for path, part in PARTS.items() if not part.get("description")] == []


@pytest.mark.parametrize("path", PARTS, ids=lambda path: ".".join(path) or "top")
def test_keys_choices_and_ranges_are_the_parsers(complaint, path):
    part = PARTS[path]
    if "properties" in part:
        said = complaint(json.dumps(nested(path, {"qqqqqqqq": 1})))
        assert listed(said.partition("the keys here are ")[2]) == set(part["properties"])
        assert part["additionalProperties"] is False
        return
    said = complaint(json.dumps(nested(path, "qqqqqqqq")))
    choices = re.search("is not a choice; write (.*)", said)
    assert (listed(choices[1]) if choices else set()) == {name for name in part.get("enum", []) if type(name) is str}
    bounds = re.search(r"number from (\d+) to (\d+)", said)
    # No routers is a number in range, and is refused later.
    least = 0 if path == ("pools", "router", "replicas") else part.get("minimum")
    assert (bounds and tuple(map(int, bounds.groups()))) == ((least, part["maximum"]) if "maximum" in part else None)


def test_writing_the_defaults_out_changes_nothing(start, tiny_model):
    def defaults(path):
        if "properties" not in PARTS[path]:
            return PARTS[path].get("default")
        return {name: value for name in PARTS[path]["properties"] if (value := defaults((*path, name))) is not None}

    pools = {name: {} for name in PARTS["pools",]["properties"]}
    cluster = start(tiny_model, pools=pools, autoscale={})
    written = defaults(())
    # These two are for a draft model, and the default method has none.
    del written["listen"], written["pools"]["draft"]["max_batch"], written["pools"]["draft"]["chunk_tokens"]
    cluster.write(**written)
    assert cluster.admin("apply", cluster.file, "--dry-run")["changes"] == []


GOOD = r"""
pools:
pools: {decode: , router: ~, kv_store: null, draft: {}}
routing:
autoscale:
{x-w: &w {kv_cache: 1GiB}, pools: {prefill: *w, decode: {<<: *w, replicas: 2}}}
{x-a: &a {threads: 1}, x-b: &b {max_batch: 8}, pools: {decode: {<<: [*a, *b]}}}
x-anything: [1, {two: 2}]
pools: {decode: {replicas: "2", max_batch: '32'}}
pools: {decode: {kv_cache: 2 GB}, prefill: {kv_cache: 1.5g}, kv_store: {memory: 512Mi, disk: .5TiB}}
pools: {decode: {kv_cache: 1073741824}, kv_store: {disk: 0, max_age: 1.5h}}
pools: {decode: , kv_store: {disk: "0", max_age: 90 min}}
pools: {decode: {cpus: "0-3, 6", gpus: [0, 2-3]}, prefill: {cpus: [4], gpus: "1"}}
pools: {decode: {gpus: 0}}
pools: {decode: , draft: {tokens: auto}}
pools: {decode: , draft: {method: model, model: a/c, tokens: "4", threads: 1}}
listen: "[::1]:0"
listen: my_host.local:8000
state_dir: ~/state
state_dir: 8000
cors: "*"
cors: [https://example.com, "http://[::1]:3000"]
cors: []
trusted_network: true
trusted_network: "false"
api_keys: {acme: sk-1, me@example.com: [sk-2, 12345]}
{nodes: {gpu-a: {address: "127.0.0.1:7000", ssh: "ssh://me@a:22"}}, pools: {decode: {nodes: gpu-a}}}
{nodes: {"1": {address: "127.0.0.1:7000"}}, pools: {decode: {nodes: [1]}}}
routing: {max_queue: 0, max_wait: 250MS}
"""
BAD = r"""
threads: 2
pools: {decode: {x-note: 1}}
pools: {decode: {replcas: 2}}
pools: {decode: 2}
pools: [decode]
pools: {decode: {replicas: }}
pools: {decode: {replicas: -1}}
pools: {decode: {replicas: 1.5}}
pools: {decode: {replicas: two}}
pools: {decode: {replicas: true}}
pools: {decode: , router: {replicas: 0}}
pools: {decode: , router: {threads: 1}}
pools: {decode: {kv_cache: 2}}
pools: {decode: {kv_cache: 0}}
pools: {decode: {kv_cache: 2 gigs}}
pools: {decode: {kv_cache: 50%}}
pools: {decode: {cpus: 4}}
pools: {decode: {cpus: []}}
pools: {decode: {gpus: [0, 0]}}
pools: {decode: {gpus: all}}
pools: {decode: {nodes: []}}
pools: {decode: , kv_store: {disk: 20}}
pools: {decode: , draft: {method: eagle3}}
pools: {decode: , draft: {tokens: 0}}
device: gpu
device:
listen: 8000
listen: localhost
listen: http://localhost:8000
state_dir: $HOME/state
state_dir: ~me/state
tls: [certs]
cors: https://example.com/
cors: example.com
trusted_network: 1
api_keys:
api_keys: [sk-1]
api_keys: {acme: $KEY}
api_keys: {acme: two words}
api_keys: {acme: []}
nodes:
nodes: {a: }
nodes: {a: {ssh: a}}
nodes: {a.b: {address: "127.0.0.1:7000"}}
nodes: {a: {address: "127.0.0.1:7000", ssh: -p 22 a}}
routing: {max_wait: 30}
autoscale: true
"""


@pytest.mark.parametrize(
    ("line", "is_good"), [(line, lines is GOOD) for lines in (GOOD, BAD) for line in lines.strip().splitlines()]
)
def test_the_schema_and_the_parser_agree(complaint, line, is_good):
    text = "{model: a/b, " + line[1:] if line.startswith("{") else "model: a/b\n" + line
    assert (complaint(text) == "", VALIDATOR.is_valid(yaml.safe_load(text))) == (is_good, is_good)


@pytest.mark.parametrize("text", ["", "listen: localhost:8000", "model:", "model: ''", "- model: a/b"])
def test_both_need_a_model(complaint, text):
    assert complaint(text) and not VALIDATOR.is_valid(yaml.safe_load(text))


@pytest.mark.parametrize("file", SHIPPED, ids=lambda file: str(file.relative_to(ROOT)))
def test_a_shipped_file_names_the_schema_and_is_valid(file):
    text = file.read_text()
    named = re.match(r"# yaml-language-server: \$schema=(.*)", text)[1].replace("/usr/share/doc/troupe", str(ROOT))
    assert (file.parent / named).samefile(ROOT / "schema/cluster.schema.json")
    VALIDATOR.validate(yaml.safe_load(text))


def test_the_manuals_cluster_files_and_the_config_maps_are_valid():
    pages = [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]
    blocks = [block for page in pages for block in re.findall(r"```yaml\n(.*?)```", page.read_text(), re.DOTALL)]
    files = [file for file in map(yaml.safe_load, blocks) if set(file) & set(SCHEMA["properties"])]
    assert files
    for file in [*files, yaml.safe_load(KUBERNETES_FILE)]:
        VALIDATOR.validate({"model": "a/b"} | file)
