"""Clusters of several nodes on one machine: on loopback addresses of their own, or in network namespaces."""

import contextlib
import json
import os
import subprocess
from pathlib import Path
from typing import Any, Self

import httpx

from harness.cluster import BINARY, Cluster, free_port, wait_for


def loopback_nodes(names: str) -> dict[str, dict[str, str]]:
    """The value of `nodes`, for one-letter names."""
    return {name: {"address": f"127.0.0.{ord(name) - ord('a') + 1}:{free_port()}"} for name in names}


def is_running(pid: int) -> bool:
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] not in "ZX"
    except (FileNotFoundError, ProcessLookupError):
        return False


def wait_until_ended(pids: list[int]) -> None:
    wait_for(lambda: not any(map(is_running, pids)), f"the processes {pids} to end")


class AgentCluster(Cluster):
    """Each node is a `troupe node`, started when the caller says. Leaving the `with` block kills them all."""

    def __init__(self, folder: Path, model: Path | str, **settings: Any) -> None:
        super().__init__(folder, model, **settings)
        self.agents: dict[str, subprocess.Popen[bytes]] = {}

    def on_node(self, name: str) -> list[str]:
        """What to put before a command so that it runs on that node."""
        return []

    def start_agent(self, name: str, **own_settings: Any) -> None:
        """`own_settings` are where this node's copy of the file differs."""
        file = self.file
        if own_settings:
            file = self.folder / f"{name}.yaml"
            file.write_text(json.dumps(self.settings | own_settings))
        with self.log_file.open("ab") as log:
            command = [*self.on_node(name), BINARY, "node", "-f", str(file), "--name", name]
            self.agents[name] = subprocess.Popen(command, stdout=log, stderr=log)

    def kill_agent(self, name: str) -> None:
        agent = self.agents.pop(name)
        agent.kill()
        agent.wait()

    def start(self, seconds: float = 60) -> None:
        """Starts the agents that are not running yet, and waits until every actor is ready."""
        for name in self.settings["nodes"]:
            if name not in self.agents:
                self.start_agent(name)
        wait_for(lambda: self.healthy() and self.all_ready(), "every actor to be ready", seconds)

    def all_ready(self) -> bool:
        result = self.run("status", "--json")
        actors = json.loads(result.stdout)["actors"] if result.returncode == 0 else []
        # A worker that no router has reached yet gets no requests.
        return bool(actors) and all(actor["state"] == "ready" and actor.get("routers", 1) for actor in actors)

    def __enter__(self) -> Self:
        self.log_file.touch()
        return self

    def __exit__(self, *_: object) -> None:
        self.http.close()
        for name in list(self.agents):
            self.kill_agent(name)
        print(self.log_file.read_text()[-8000:])


class NamespacesUnavailableError(Exception):
    pass


class Bridge:
    """Machines on a switch, cut off from the real network. No namespace has a name: each is held by a process that
    ends with this one, and takes its links with it."""

    def __init__(self, names: str) -> None:
        self.hosts = {name: f"10.77.0.{number}" for number, name in enumerate(names, 1)}
        self._holders: dict[str, subprocess.Popen[bytes]] = {}
        self._needs_user = os.geteuid() != 0

    def inside(self, name: str) -> list[str]:
        user = ["--user", "--preserve-credentials"] if self._needs_user else []
        return ["nsenter", f"--target={self._holders[name].pid}", *user, "--net", "--ipc", "--mount"]

    def output(self, name: str, *command: str) -> str:
        path = os.environ["PATH"] + ":/usr/sbin"
        result = subprocess.run(
            [*self.inside(name), *command], capture_output=True, text=True, check=False, env={"PATH": path}
        )
        if result.returncode != 0:
            raise NamespacesUnavailableError(f"{' '.join(command)}: {result.stderr.strip()}")
        return result.stdout

    def unplug(self, name: str) -> None:
        """Its packets vanish, and neither side is told."""
        self._link("switch", f"set dev to-{name} nomaster")

    def plug(self, name: str) -> None:
        self._link("switch", f"set dev to-{name} master br0 up")

    def _link(self, name: str, arguments: str) -> None:
        self.output(name, "ip", "link", *arguments.split())

    def _hold(self, name: str, unshare: list[str]) -> None:
        # UCX finds interfaces in /sys, and would use shared memory within one IPC namespace.
        command = [*unshare, "--net", "--ipc", "--mount", "sh", "-c", "mount -t sysfs sysfs /sys && echo && exec cat"]
        holder = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
        self._holders[name] = self._cleanup.enter_context(holder)
        assert holder.stdout is not None
        if (said := holder.stdout.readline()) != b"\n":
            raise NamespacesUnavailableError(said.decode().strip())

    def __enter__(self) -> Self:
        with contextlib.ExitStack() as self._cleanup:
            self._hold("switch", ["unshare", "--map-root-user"] if self._needs_user else ["unshare"])
            self._link("switch", "add name br0 up type bridge")
            for name, host in self.hosts.items():
                self._hold(name, [*self.inside("switch"), "unshare"])
                self._link("switch", f"add name to-{name} type veth peer name eth0 netns {self._holders[name].pid}")
                self.output(name, "ip", "address", "add", f"{host}/24", "dev", "eth0")
                self._link(name, "set dev eth0 up")
                self._link(name, "set dev lo up")
                self.plug(name)
            self._cleanup = self._cleanup.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()


class BridgedCluster(AgentCluster):
    """A node on each of a bridge's machines. Requests and admin commands go to the first."""

    def __init__(self, folder: Path, model: Path | str, bridge: Bridge, **settings: Any) -> None:
        nodes = {name: {"address": f"{host}:7000"} for name, host in bridge.hosts.items()}
        super().__init__(folder, model, nodes=nodes, **settings)
        self.bridge = bridge
        self._first = next(iter(nodes))

    def on_node(self, name: str) -> list[str]:
        return self.bridge.inside(name)

    def run(self, *arguments: object) -> subprocess.CompletedProcess[str]:
        command = [*self.on_node(self._first), BINARY, *map(str, arguments), "-f", str(self.file)]
        return subprocess.run(command, capture_output=True, text=True, timeout=180, check=False)

    def __enter__(self) -> Self:
        # A socket file can be reached from any network namespace.
        door = self.folder / "api"
        relay = ["socat", f"UNIX-LISTEN:{door},fork", f"TCP:{self.settings['listen']}"]
        self._relay = subprocess.Popen([*self.on_node(self._first), *relay], stderr=subprocess.DEVNULL)
        self.http = httpx.Client(base_url=self.url, timeout=120, transport=httpx.HTTPTransport(uds=str(door)))
        return super().__enter__()

    def __exit__(self, *_: object) -> None:
        super().__exit__()
        self._relay.kill()
        self._relay.wait()
