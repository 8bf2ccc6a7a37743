"""Tab, in real shells."""

import json
import os
import re
import shutil
import socket
from pathlib import Path

import pytest
from commands import troupe
from harness.cluster import BINARY
from mock_openai import MockServer
from terminal import Terminal

SHELLS = {
    "bash": (["bash", "--norc"], "source <(troupe completions bash)"),
    "zsh": (["zsh", "-f"], "bindkey -e; autoload compinit; compinit -uD; source <(troupe completions zsh)"),
    "zsh from fpath": (
        ["zsh", "-f"],
        "troupe completions zsh > _troupe; fpath=(~ $fpath); bindkey -e; autoload compinit; compinit -uD",
    ),
    "fish": (["fish", "--no-config"], "troupe completions fish | source"),
}


def offered(line, **options):
    result = troupe("__complete", line, **options)
    assert (result.returncode, result.stderr) == (0, "")
    return [row.partition("\t")[0] for row in result.stdout.splitlines()[1:]]


@pytest.mark.parametrize("shell", SHELLS)
def test_tab_finishes_the_line(shell, tmp_path, pair):
    command, set_up = SHELLS[shell]
    if not shutil.which(command[0]):
        pytest.skip(f"{command[0]} is not installed")
    shutil.copy(pair.file, tmp_path / "my cluster.yaml")
    (tmp_path / "weights").mkdir()
    (tmp_path / "weird.json").touch()
    path = f"{Path(BINARY).parent}:{os.environ['PATH']}"
    with Terminal(*command, cwd=tmp_path, env={"PATH": path, "HOME": tmp_path, "TERM": "xterm"}) as terminal:
        terminal.type(f"{set_up}; printf 'set %s' up\n")
        terminal.read_until("set up")
        for typed, last_word in [
            ("stat", "status"),
            ("cache cl", "clear"),
            ("-f x.yaml cache stats --js", "--json"),
            ("scale kv", "kv_store"),
            ("serve m --listen 127.0.0.1:1 --device cp", "cpu"),
            ("serve m --device=cu", "--device=cuda"),
            ("up my", "my cluster.yaml"),
            ("status --file=my", "--file=my cluster.yaml"),
            ("random-checkpoint config.json wei", "weights"),
            ("-f 'my cluster.yaml' inspect dec", "decode-0"),
            ("move -f ~/my\\ cluster.yaml p", "prefill-0"),
            ("inspect -f absent.yaml wei", "wei"),
            ("pro", "pro"),
        ]:
            # Ctrl-A goes to the line's start, to print its words instead of running it.
            terminal.type(f"troupe {typed}\t\x01printf '<%s>' \x05 end\n")
            shown = terminal.read_until("<end>")
            assert shown.replace("/>", ">").endswith(f"<{last_word}><end>"), typed
            assert "troupe:" not in shown


def test_commands_and_options_are_those_in_the_help():
    commands = offered("troupe ")
    assert sorted(commands) == sorted(re.findall(r"^  ([a-z][a-z-]+) ", troupe("--help").stdout, re.MULTILINE))
    assert not {"actor", "probe", "__complete"} & set(commands)
    assert offered("troupe cache ") == ["stats", "clear"]
    for command in [*commands, "cache stats", "cache clear"]:
        rows = re.findall(r"^  (-\S+)", troupe(*command.split(), "--help").stdout, re.MULTILINE)
        assert sorted(offered(f"troupe {command} -")) == sorted(",".join(rows).split(",")), command
    assert "--from-up" not in offered("troupe node -")


@pytest.mark.parametrize(
    "line",
    [
        "completions",
        "serve m --device",
        "plan m --gpus H100 --quantize",
        "plan m --gpus H100 --kv-type",
        "render m r --tool-format",
        "random-checkpoint c f --dtype",
        "sim t --workers 1 --policy",
        "sim t --workers 1 --disaggregate",
        "sim t --workers 1 --gpu",
    ],
)
def test_choices_are_those_that_the_command_takes(line):
    refusal = troupe(*line.split(), "?????????????").stderr.strip()
    assert offered(f"troupe {line} ") == re.split(", | or ", re.split("write |one of ", refusal)[1])


def test_each_command_is_offered_the_actors_that_it_takes(pair):
    everyone = [actor["id"] for actor in pair.admin("actors")]
    assert offered("troupe logs controller ", cwd=pair.folder) == everyone
    assert sorted(offered("troupe drain ", cwd=pair.folder)) == ["decode-0", "prefill-0", "router-0"]
    assert sorted(offered("troupe move ", cwd=pair.folder)) == ["decode-0", "prefill-0"]
    assert offered("troupe move decode-0 ") == ["prefill", "decode"]


def test_nodes_and_tenants_come_from_the_file(tmp_path):
    nodes = {"a": {"address": "127.0.0.1:1"}, "b": {"address": "127.0.0.1:2"}}
    keys = {"acme": ["sk-1", "sk-2"], "lab": "sk-3"}
    (tmp_path / "c.yaml").write_text(json.dumps({"model": "m", "nodes": nodes, "api_keys": keys}))
    assert offered("troupe node c.yaml --name ", cwd=tmp_path) == ["a", "b"]
    assert offered("troupe cache clear --file=c.yaml --tenant ", cwd=tmp_path) == ["acme", "lab"]


def test_tab_gives_up_in_silence(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    assert offered("troupe inspect -f pipe ", cwd=tmp_path) == []
    (tmp_path / "cluster.yaml").write_text("model: [")
    assert offered("troupe inspect ", cwd=tmp_path) == []
    with socket.create_server(("127.0.0.1", 0)) as silent, MockServer() as stranger:
        for port in (silent.getsockname()[1], stranger.server_port):
            (tmp_path / "cluster.yaml").write_text(f"model: m\nstate_dir: .\nadmin: 127.0.0.1:{port}")
            assert offered("troupe inspect ", cwd=tmp_path) == []


def test_tab_dials_only_what_is_written_as_loopback(pair, tmp_path):
    # The same address, spelt as IPv6.
    admin = pair.settings["admin"].replace("127.0.0.1", "[::ffff:7f00:1]")
    (tmp_path / "cluster.yaml").write_text(json.dumps(pair.settings | {"admin": admin}))
    assert troupe("actors", cwd=tmp_path).returncode == 0
    assert offered("troupe inspect ", cwd=tmp_path) == []
