"""Times KV transfers between two processes beside ucx_perftest, over shared memory and loopback TCP."""

import argparse
import os
import statistics
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

from bench.running import program

PROGRAM = program("troupe_transfer_bench")
BLOCK_BYTES = 720 * 1024  # SmolLM2-135M's
POOL_BLOCKS = 384  # 270 MiB a process, to outgrow the caches
SECONDS = 0.4
ROUNDS = 3
TARGET = 0.7
PORT = 13337

# Those of transport/ucx/settings.cpp, for both programs.
SETTINGS = {
    "UCX_NET_DEVICES": "lo",
    "UCX_ALLOC_PRIO": "md:sysv,mmap",
    "UCX_MM_HUGETLB_MODE": "n",
    "UCX_MM_ERROR_HANDLING": "y",
    "UCX_TCP_TX_SEG_SIZE": "256K",
    "UCX_TCP_RX_SEG_SIZE": "256K",
    "UCX_WARN_UNUSED_ENV_VARS": "n",  # each link uses only some of these
}


@dataclass(frozen=True)
class Link:
    transport: str
    allowed: str
    test: str  # Troupe reads shared memory with gets, and TCP with active messages
    blocks: int  # about as many as move in SECONDS

    def environment(self) -> dict[str, str]:
        return {**os.environ, **SETTINGS, "UCX_TLS": self.allowed}


LINKS = [Link("sysv", "sysv,tcp", "ucp_get", 12 * POOL_BLOCKS), Link("tcp", "tcp", "ucp_am_bw", 4 * POOL_BLOCKS)]


def troupe_rate(link: Link, pool_blocks: int) -> float:
    command = [str(PROGRAM), str(BLOCK_BYTES), str(pool_blocks), str(SECONDS)]
    transport, rate = subprocess.check_output(command, env=link.environment(), text=True, timeout=30).split()
    if transport != link.transport:
        sys.exit(f"UCX chose {transport}, not {link.transport}")
    return float(rate)


def wait_until_listening(server: subprocess.Popen[bytes]) -> None:
    deadline = time.monotonic() + 10
    while f":{PORT:04X} 00000000:0000 0A" not in Path("/proc/net/tcp").read_text():
        if server.poll() is not None or time.monotonic() > deadline:
            sys.exit("ucx_perftest's server did not start")
        time.sleep(0.01)


def perftest_rate(link: Link, message_blocks: int) -> float:
    messages = link.blocks // message_blocks
    options = f"-t {link.test} -s {message_blocks * BLOCK_BYTES} -n {messages} -w {messages // 4} -e -f -v"
    command = ["ucx_perftest", "-p", str(PORT)]
    with subprocess.Popen(command, env=link.environment(), stdout=subprocess.DEVNULL) as server:
        try:
            wait_until_listening(server)
            client = [*command, "127.0.0.1", *options.split()]
            report = subprocess.check_output(client, env=link.environment(), text=True, timeout=30)
        finally:
            server.kill()
    overall_mib_per_second = report.splitlines()[-1].split(",")[5]
    return float(overall_mib_per_second) * 2**20


def compare(link: Link) -> None:
    rounds = [
        (
            troupe_rate(link, POOL_BLOCKS),
            troupe_rate(link, 1),
            perftest_rate(link, POOL_BLOCKS),
            perftest_rate(link, 1),
        )
        for _ in range(ROUNDS)
    ]
    scattered, one_block, pool_limit, block_limit = (statistics.median(rates) for rates in zip(*rounds, strict=True))
    for ours, rate, theirs, limit in [
        ("scattered", scattered, "one block", block_limit),
        ("scattered", scattered, "whole pool", pool_limit),
        ("one block", one_block, "one block", block_limit),
    ]:
        verdict = "meets" if rate >= TARGET * limit else "MISSES"
        print(
            f"{link.transport:4}  Troupe, {ours} {rate / 1e9:5.1f} GB/s  {link.test + ',':10} {theirs:10} "
            f"{limit / 1e9:5.1f} GB/s  {rate / limit:4.0%}  {verdict} {TARGET:.0%}",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser("tools/benchmark transfers", description=__doc__)
    parser.add_argument("--isolated", action="store_true", help=argparse.SUPPRESS)
    if not parser.parse_args().isolated:
        # ucx_perftest's server listens on every interface, so it gets a network that has only loopback.
        os.execvp("unshare", ["unshare", "--map-root-user", "--net", *sys.orig_argv, "--isolated"])
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    print(f"Medians of {ROUNDS} rounds, with blocks of {BLOCK_BYTES // 1024} KiB. Only Troupe takes checksums.")
    print("ucx_perftest moves one buffer again and again, so its one block stays in the CPU's cache.")
    print("Each link's second and third lines are like for like: both sides out of the cache, then both in it.")
    for link in LINKS:
        compare(link)


if __name__ == "__main__":
    main()
