"""`troupe chat`, against a cluster and against a server that misbehaves."""

import os
import re
import socket
import subprocess
import threading

import pytest
from conftest import WORKER
from harness.cluster import BINARY, Cluster, free_port, wait_for
from mock_openai import Call, MockServer
from terminal import Terminal

ENVIRONMENT = {name: value for name, value in os.environ.items() if name not in ("TROUPE_API_KEY", "NO_COLOR")}


def chat(*arguments, stdin=b"", **variables):
    command = [BINARY, "chat", *map(str, arguments)]
    result = subprocess.run(command, input=stdin, capture_output=True, timeout=120, env=ENVIRONMENT | variables)
    return result.returncode, result.stdout.decode(), result.stderr.decode()


def said(body):
    return [message["content"] for message in body["messages"]]


def type_line(terminal, line):
    """What is shown between the line and the next prompt."""
    terminal.type(line + "\n")
    return terminal.read_until("\n> ").removeprefix(line + "\n").removesuffix("> ")


def test_one_reply_is_what_the_api_gives_for_those_options(pair):
    messages = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Hello"}]
    fields = {"messages": messages, "max_tokens": 6, "temperature": 0.7, "seed": 5}
    expected = pair.http.post("/v1/chat/completions", json=fields).json()["choices"][0]["message"]["content"]

    def echo(call):
        call.begin()
        call.say(expected)
        call.finish_reply()

    options = ["Hello", "--system", "Be brief.", "--max-tokens", 6, "--temperature", 0.7, "--seed", 5]
    status, out, err = chat("-f", pair.file, *options)
    assert (status, err) == (0, "(the reply reached --max-tokens, or the end of the context)\n")
    # Random weights write control characters too, so the expected text is shown in the same way.
    with MockServer(echo) as server:
        assert out == chat("--url", server.url, *options)[1] != ""
    assert server.bodies[0].items() >= fields.items()


def test_later_turns_hit_the_cache(start, tiny_model):
    cluster = start(tiny_model, pools={"decode": WORKER | {"replicas": 2}})
    lines = "many words " * 100 + "\n/usage\nmore\n/usage\n"
    status, _, err = chat("-f", cluster.file, "-i", "--max-tokens", 4, stdin=lines.encode())
    first, second = re.findall(r"(\d+) prompt tokens, (\d+) of them cached; .* request (\S+)", err)
    assert (status, first[1]) == (0, "0")
    assert int(second[1]) > int(first[0]) - 32
    assert cluster.admin("trace", first[2])["decode"] == cluster.admin("trace", second[2])["decode"]


def test_the_key_is_the_flags_or_the_variables_or_the_files(start, tiny_model):
    cluster = start(tiny_model, pools={"decode": WORKER}, api_keys={"acme": "sk-a", "lab": "sk-b"})
    ask = ["hi", "--max-tokens", 1]
    assert chat("-f", cluster.file, *ask)[0] == 0
    assert chat("-f", cluster.file, *ask, TROUPE_API_KEY="sk-b\r\n")[0] == 0
    assert chat("--url", cluster.url, *ask, "--api-key", "sk-b", TROUPE_API_KEY="wrong")[0] == 0
    status, out, err = chat("--url", cluster.url, *ask)
    assert (status, out, err.count("\n")) == (2, "", 1) and "--api-key" in err

    def requests():
        return {tenant["name"]: tenant["requests"] for tenant in cluster.admin("status")["tenants"]}

    wait_for(lambda: requests() == {"acme": 1, "lab": 2}, "each request to be counted for its tenant")


def test_a_wildcard_is_dialled_at_the_routers_node(tmp_path):
    with MockServer() as server:
        file = Cluster(tmp_path, "m", listen=f"0.0.0.0:{server.server_port}").file
        assert chat("-f", file, "hi")[0] == 0
    assert server.headers[0]["Host"] == f"127.0.0.1:{server.server_port}"
    status, _, err = chat("-f", Cluster(tmp_path, "m", listen="127.0.0.1:0").file, "hi")
    assert status == 2 and "--url" in err


def test_a_retry_that_fails_keeps_the_turn():
    with MockServer(lambda call: (overloaded if call.number == 1 else Call.reply)(call)) as server:
        assert chat("--url", server.url, "-i", stdin=b"\xef\xbb\xbfone\r\n/retry\r\ntwo")[0] == 5
    assert said(server.bodies[2]) == ["one", "reply 0 ends", "two"]


@pytest.mark.parametrize(
    ("arguments", "stdin", "message"),
    [
        ([], b"\xef\xbb\xbfone\r\n\r\ntwo\r\n", "one\n\ntwo"),
        ([], b"caf\xe9 \xf0\x9f", "caf\ufffd \ufffd"),
        ([], b"/reset", "/reset"),
        (["Sum up:"], b"  text\n", "Sum up:\n\n  text"),
        (["caf\udce9"], b"", "caf\ufffd"),
    ],
)
def test_piped_input_is_one_message(arguments, stdin, message):
    with MockServer() as server:
        assert chat("--url", server.url, *arguments, stdin=stdin) == (0, "reply 0 ends\n", "")
    assert said(server.bodies[0]) == [message]


@pytest.mark.parametrize(("stdin", "words"), [(b"\r\n", "nothing to send"), ("hi".encode("utf-16"), "UTF-16")])
def test_input_that_is_no_message_is_refused(stdin, words):
    with MockServer() as server:
        status, out, err = chat("--url", server.url, stdin=stdin)
    assert (status, out, err.count("\n"), server.bodies) == (2, "", 1, [])
    assert words in err


def test_a_prompt_does_not_wait_for_a_callers_idle_socket():
    ours, theirs = socket.socketpair()
    with MockServer() as server, ours, theirs:
        assert subprocess.run([BINARY, "chat", "--url", server.url, "hi"], stdin=theirs, timeout=60).returncode == 0


def test_a_prompt_says_that_it_waits_for_an_idle_pipe():
    pipes = {"stdin": subprocess.PIPE, "stderr": subprocess.PIPE}
    with MockServer() as server, subprocess.Popen([BINARY, "chat", "--url", server.url, "hi"], **pipes) as process:
        assert b"</dev/null" in process.stderr.readline()
        process.communicate(b"late")
    assert said(server.bodies[0]) == ["hi\n\nlate"]


def test_reasoning_is_apart_and_nothing_controls_the_terminal():
    hostile = "\x1b]0;title\x07\x9b2J\rover\x08\u202e"
    harmless = r"\x1b]0;title\x07\xc2\x9b2Jover\x08\xe2\x80\xae"
    prose = "\tcode\né 👩\u200d🚀"

    def answer(call):
        call.begin()
        call.event({"choices": [{"delta": {"reasoning_content": "hmm" + hostile}}]})
        for letter in hostile + prose:
            call.say(letter)
        call.finish_reply()

    with MockServer(answer, models=[hostile]) as server:
        assert chat("--url", server.url, "hi") == (0, f"{harmless}{prose}\n", f"Thinking: hmm{harmless}\n\n")
        with Terminal(BINARY, "chat", "--url", server.url, "-i", "hi", env=ENVIRONMENT) as terminal:
            shown = terminal.read_until("\n> ")
            assert re.findall("\x1b...", shown) == ["\x1b[2m", "\x1b[0m"]
            type_line(terminal, "again")
    assert server.bodies[-1]["messages"][1]["reasoning_content"] == "hmm" + hostile


def test_a_session_keeps_its_history_and_obeys_commands():
    with MockServer() as server, Terminal(BINARY, "chat", "--url", server.url) as terminal:
        terminal.read_until("\n> ")
        assert type_line(terminal, "one") == "reply 0 ends\n"
        for line in ("", "/etc/hosts is what?", "/retry", "/undo", "/system Be brief."):
            type_line(terminal, line)
        type_line(terminal, '"""\n/reset\n\nthree\n"""')
        assert "did you mean '/reset'" in type_line(terminal, "/rest")
        assert "/undo" in type_line(terminal, "/help")
        for line in ("/reset", "four"):
            type_line(terminal, line)
        terminal.type("\x04")
        assert terminal.process.wait(60) == 0
    assert [said(body) for body in server.bodies] == [
        ["one"],
        ["one", "reply 0 ends", "/etc/hosts is what?"],
        ["one", "reply 0 ends", "/etc/hosts is what?"],
        ["Be brief.", "one", "reply 0 ends", "/reset\n\nthree"],
        ["Be brief.", "four"],
    ]
    *before, after = (headers["x-session-affinity"] for headers in server.headers)
    assert len(set(before)) == 1 and after not in before


def test_a_line_that_the_terminal_cut_is_not_sent():
    with MockServer() as server, Terminal(BINARY, "chat", "--url", server.url) as terminal:
        terminal.read_until("\n> ")
        terminal.type("x" * 5000 + "\n")
        terminal.read_until("nothing was sent")
        terminal.type("/exit\n")
        assert (terminal.process.wait(60), server.bodies) == (0, [])


def test_ctrl_c_stops_a_reply_or_a_line_and_not_the_session():
    hung_up = threading.Event()

    def answer(call):
        if call.number > 0:
            return call.reply()
        call.begin()
        call.say("so far")
        call.wait_for_hang_up()
        return hung_up.set()

    with MockServer(answer) as server, Terminal(BINARY, "chat", "--url", server.url, "-i", "one") as terminal:
        terminal.read_until("so far")
        terminal.type("\x03")
        terminal.read_until("(stopped)\n> ")
        assert hung_up.wait(60)
        terminal.type("never mind\x03")
        terminal.read_until("\n> ")
        assert type_line(terminal, "two") == "reply 1 ends\n"
    assert said(server.bodies[1]) == ["one", "so far", "two"]


def overloaded(call):
    call.whole(429, {"error": {"message": "the queue is\nfull\x1b"}})


def cut_off(call):
    call.begin()
    call.close_connection = True


def ends_early(call):
    call.begin()
    call.end()


def fails_midway(call):
    call.begin()
    call.event({"error": {"message": "no worker is left"}})
    call.end()


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        (overloaded, r"HTTP 429: the queue is\x0afull\x1b"),
        (cut_off, "cut short"),
        (ends_early, "cut short"),
        (fails_midway, "no worker is left"),
    ],
)
def test_a_failed_turn_is_one_line_and_can_be_retried(fault, words):
    with MockServer(lambda call: (fault if call.number in (0, 2) else Call.reply)(call)) as server:
        status, out, err = chat("--url", server.url, "hi")
        assert (status, out, err.count("\n")) == (5, "", 1) and words in err
        with Terminal(BINARY, "chat", "--url", server.url, "-i", "one") as terminal:
            terminal.read_until("\n> ")
            (line,) = type_line(terminal, "two").splitlines()
            assert words in line and "/retry" in line
            assert type_line(terminal, "/retry") == "reply 3 ends\n"
    assert said(server.bodies[3]) == ["one", "reply 1 ends", "two"]


def test_a_session_outlives_a_full_context_and_its_cluster(start, tiny_model):
    cluster = start(tiny_model, pools={"decode": WORKER})
    lines = b"hi\n" + b"word " * 20000 + b"\nhi\n/usage\n"
    status, _, err = chat("-f", cluster.file, "-i", "--max-tokens", 1, stdin=lines)
    assert status == 2
    assert re.search("^troupe: .*HTTP 400.*/reset makes room$", err, re.MULTILINE) and "prompt tokens" in err

    with Terminal(BINARY, "chat", "-f", cluster.file, "--max-tokens", 1) as terminal:
        terminal.read_until("\n> ")
        cluster.stop()
        assert "troupe up" in type_line(terminal, "hi")
        cluster.start()
        assert "the reply reached --max-tokens" in type_line(terminal, "/retry")

    status, out, err = chat("--url", f"127.0.0.1:{free_port()}", "hi")
    assert (status, out, err.count("\n")) == (5, "", 1) and "troupe up" in err
