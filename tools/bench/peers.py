"""Troupe beside llama.cpp and vLLM, which you supply: the same model, precision and cores, in turns, through HTTP."""

import argparse
import itertools
import json
import os
import shlex
import signal
import statistics
import sys
import tempfile
from contextlib import ExitStack
from dataclasses import asdict
from pathlib import Path
from typing import Any

from bench import peers_plot, peers_servers
from bench.conversations import SESSIONS_FILE, read_conversations
from bench.options import SMOLLM2, count, parser_for
from bench.peers_servers import Launch, Server
from bench.speed_loads import Agents, Load, LongContext, Prefill, Streams
from bench.table import Table
from bench.work import Ceilings, Shape, describe

TROUPE = "Troupe"
LOADS = ["prefill", "one", "sixteen", "long", "agents"]
LLAMA_CHOICES = ["--flash-attn on", "--flash-attn off"]

Row = dict[str, Any]


def existing(text: str) -> Path:
    if not Path(text).exists():
        raise argparse.ArgumentTypeError(f"there is no {text}")
    return Path(text).absolute()


def parse_options() -> argparse.Namespace:
    parser = parser_for("peers", __doc__)
    add = parser.add_argument
    add("--model", default=SMOLLM2, help="a dense one")
    add("--llama-server", type=existing, metavar="PROGRAM", help="built for this CPU")
    add("--gguf", type=existing, metavar="FILE", help="the model in bf16")
    add("--gguf-q8", type=existing, metavar="FILE", help="in Q8_0, to compare with int8")
    add("--gguf-q4", type=existing, metavar="FILE", help="in Q4_0, to compare with int4")
    add("--vllm", type=existing, metavar="PROGRAM", help="the `vllm` command of a CPU build")
    add("--llama-flags", action="append", metavar="FLAGS", help=f"a set to try, instead of {LLAMA_CHOICES}; repeatable")
    add("--vllm-flags", type=shlex.split, default=[], metavar="FLAGS", help="added to vLLM's")
    add("--data", type=Path, default=os.environ.get("TROUPE_TEST_DATA"), help=f"holds {SESSIONS_FILE}")
    add("--loads", nargs="+", choices=LOADS, default=LOADS, help="the last two are for bf16 alone")
    add("--threads", type=count, default=2, help="all runs on this many cores, the load generator too")
    add("--rounds", type=count, default=5, help="the median is reported")
    add("--tokens", type=count, default=96, help="in each stream")
    add("--json", type=Path, metavar="FILE", help="for the results; it keeps earlier rows that are not measured again")
    add("--plot", type=Path, metavar="FILE", help="for an SVG of all the rows")
    options = parser.parse_args()
    options.ggufs = {"bf16": options.gguf, "int8": options.gguf_q8, "int4": options.gguf_q4}
    if options.threads > len(os.sched_getaffinity(0)):
        parser.error(f"--threads is {options.threads}, and there are {len(os.sched_getaffinity(0))} cores")
    if bool(options.llama_server) != any(options.ggufs.values()):
        parser.error("--llama-server goes with at least one of --gguf, --gguf-q8 and --gguf-q4")
    if not options.llama_server and not options.vllm:
        parser.error("there is no peer: give --llama-server and --gguf, or --vllm")
    for file in (options.json, options.plot):
        if file and not os.access(file.parent, os.W_OK):
            parser.error(f"cannot write {file}")
    if "agents" in options.loads and not (options.data and sessions_file(options).is_file()):
        print(f"The agents' load is left out: --data has no {SESSIONS_FILE}", file=sys.stderr)
        options.loads = [name for name in options.loads if name != "agents"]
    return options


def sessions_file(options: argparse.Namespace) -> Path:
    return Path(options.data) / SESSIONS_FILE


def precisions_of(options: argparse.Namespace) -> list[str]:
    return [name for name, gguf in options.ggufs.items() if gguf or (name == "bf16" and options.vllm)]


def loads_of(options: argparse.Namespace, precision: str) -> list[Load]:
    loads = {"prefill": Prefill(), "one": Streams(1, options.tokens), "sixteen": Streams(16, options.tokens)}
    if precision == "bf16":
        loads["long"] = LongContext(options.tokens)
        if "agents" in options.loads:
            loads["agents"] = Agents(read_conversations(sessions_file(options)))
    return [load for name, load in loads.items() if name in options.loads]


class Contest:
    """The servers of one precision. They last as long as the stack."""

    def __init__(self, options: argparse.Namespace, precision: str, stack: ExitStack) -> None:
        self.options = options
        self.precision = precision
        self.stack = stack
        self.started: list[Server] = []

    def server(self, how: Launch) -> Server:
        """Loads that need the same flags share a server."""
        for server in self.started:
            if server.how == how:
                return server
        folder = Path(self.stack.enter_context(tempfile.TemporaryDirectory()))
        self.started.append(self.stack.enter_context(Server(folder, self.options.model, how)))
        return self.started[-1]

    def entrants(self, load: Load) -> dict[str, list[Server]]:
        """Each product's servers, one for each way to run it, ready for the load."""

        def prepared(how: Launch) -> Server:
            server = self.server(how)
            with server.turn():
                load.prepare(server)
            return server

        options, threads = self.options, self.options.threads
        # Troupe is first, because it downloads the model.
        entrants = {TROUPE: [prepared(peers_servers.troupe(load, threads, self.precision, options.settings))]}
        if gguf := options.ggufs[self.precision]:
            choices = options.llama_flags or LLAMA_CHOICES
            ways = peers_servers.llama_cpp(load, threads, options.llama_server, gguf, choices)
            entrants["llama.cpp"] = [prepared(how) for how in ways]
        if options.vllm and self.precision == "bf16":
            entrants["vLLM"] = [prepared(peers_servers.vllm(options.vllm, options.model, options.vllm_flags))]
        return entrants

    def run(self, load: Load) -> Row:
        """Of a product's servers, only the fastest in the first round goes on."""
        options, entrants = self.options, self.entrants(load)
        seconds: dict[str, list[float]] = {name: [] for name in entrants}
        measured = [Ceilings.measure(options.threads)]
        for number in range(options.rounds):
            for name in list(entrants)[:: 1 if number % 2 == 0 else -1]:
                taken = {server: take_turn(server, load, number) for server in entrants[name]}
                entrants[name] = [min(taken, key=taken.__getitem__)]
                seconds[name].append(min(taken.values()))
            measured.append(Ceilings.measure(options.threads))
        ceilings = [before.best(after) for before, after in itertools.pairwise(measured)]

        results = {}
        for name, times in seconds.items():
            shares = load.shares(times, ceilings, Shape.of(options.model), self.precision)
            results[name] = {
                "seconds": times,
                "tokens_per_second": load.tokens / statistics.median(times),
                "share_of_ceiling": statistics.median(shares) if shares else None,
                "troupe_speedup": statistics.median(a / b for a, b in zip(times, seconds[TROUPE], strict=True)),
                "command": entrants[name][0].how.command,
            }
        return {
            "model": options.model,
            "precision": self.precision,
            "load": load.name,
            "device": entrants[TROUPE][0].admin("inspect", "decode-0")["device"],
            "threads": options.threads,
            "bound": load.bound,
            "target_share": load.target if self.precision == "bf16" else 0,
            "ceilings": [asdict(each) for each in ceilings],
            "servers": results,
        }


def take_turn(server: Server, load: Load, round_number: int) -> float:
    with server.turn():
        # Greedy, since the servers' other defaults differ.
        seconds = load.seconds(server, round_number, temperature=0)
    program, *flags = server.how.command
    print(f"  {seconds:.2f} s: {Path(program).name} {shlex.join(flags)}", file=sys.stderr)
    return seconds


def show(rows: list[Row]) -> int:
    ceilings = [Ceilings(**each) for row in rows for each in row["ceilings"]]
    print(f"{describe(ceilings, rows[0]['threads'])}. Troupe ran on {rows[0]['device']}.")
    table = Table("precision", "load", "server", "tokens/s", "seconds", "share of ceiling", "Troupe's lead")
    for row in rows:
        for name, result in row["servers"].items():
            share, lead, least = result["share_of_ceiling"], result["troupe_speedup"], row["target_share"]
            cells = [row["precision"], row["load"], name, f"{result['tokens_per_second']:.0f}"]
            cells += [f"{statistics.median(result['seconds']):.2f}", f"{share:.0%} of {row['bound']}" if share else ""]
            if name == TROUPE:
                table.add(*cells, "", target=f">= {least:.0%}" if least else "", met=not least or share >= least)
            else:
                table.add(*cells, f"{lead:.2f}x", target="ahead", met=lead > 1)
    return table.show()


def save(rows: list[Row], earlier: list[Row], options: argparse.Namespace) -> None:
    every = list({(row["model"], row["precision"], row["load"]): row for row in earlier + rows}.values())
    if options.json:
        options.json.write_text(json.dumps(every, indent=2) + "\n")
    if options.plot:
        options.plot.write_text(peers_plot.draw(every), encoding="utf-8")


def main() -> int:
    options = parse_options()
    # The servers are in sessions of their own, and some are stopped: they must be ended from here.
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: options.threads])
    earlier = json.loads(options.json.read_bytes()) if options.json and options.json.exists() else []
    rows = []
    for precision in precisions_of(options):
        with ExitStack() as stack:
            contest = Contest(options, precision, stack)
            for load in loads_of(options, precision):
                print(f"{precision}: {load.name}", file=sys.stderr)
                rows.append(contest.run(load))
                save(rows, earlier, options)
    if not rows:
        raise SystemExit("none of --loads can be run at these precisions")
    return show(rows)


if __name__ == "__main__":
    sys.exit(main())
