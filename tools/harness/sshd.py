"""An ssh server on loopback with keys of its own, and an `ssh` that knows only those."""

import getpass
import os
import shlex
import shutil
import subprocess
from pathlib import Path
from typing import Self

from harness.cluster import ROOT, free_port, wait_for

# tools/setup.sh unpacks it.
SSHD = ROOT / "build/openssh/usr/sbin/sshd"


def why_no_sshd() -> str | None:
    if not SSHD.exists() or not shutil.which("ssh"):
        return "there is no sshd or no ssh; tools/test fetches both"
    if os.geteuid() == 0 and subprocess.run(["unshare", "--mount", "true"], check=False).returncode != 0:
        return "as root, sshd needs a mount namespace here"
    return None


class Sshd:
    """With `programs` first on PATH, the destination `there` is this server, and `nowhere` is a closed port."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.programs = folder / "bin"
        self.programs.mkdir(parents=True)
        for key in ("host", "user"):
            subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / key], check=True)
        port = free_port()
        (folder / "known_hosts").write_text(f"[127.0.0.1]:{port} {(folder / 'host.pub').read_text()}")
        (folder / "sshd_config").write_text(f"""
            ListenAddress 127.0.0.1:{port}
            HostKey {folder}/host
            AuthorizedKeysFile {folder}/user.pub
            AuthenticationMethods publickey
            DisableForwarding yes
            PermitUserRC no
            PidFile none
            StrictModes no
            SetEnv HOME={folder}
        """)
        (folder / "ssh_config").write_text(f"""
            Host there
              Port {port}
            Host *
              HostName 127.0.0.1
              Port {free_port()}
              User {getpass.getuser()}
              IdentityFile {folder}/user
              IdentityAgent none
              UserKnownHostsFile {folder}/known_hosts
        """)
        wrapper = self.programs / "ssh"
        wrapper.write_text(f'#!/bin/sh\nexec {shutil.which("ssh")} -F {shlex.quote(f"{folder}/ssh_config")} "$@"\n')
        wrapper.chmod(0o755)

    def _as_root(self) -> list[str]:
        """Root's sshd needs an account and a folder to confine itself to. Only it sees these."""
        accounts = self.folder / "passwd"
        accounts.write_text(f"root:*:0:0::{self.folder}:/bin/sh\nsshd:*:65534:65534::/run/sshd:/bin/false\n")
        script = 'mount --bind "$0" /etc/passwd && mount -t tmpfs tmpfs /run && mkdir -m 755 /run/sshd && exec "$@"'
        return ["unshare", "--mount", "sh", "-c", script, str(accounts)]

    def __enter__(self) -> Self:
        log = self.folder / "sshd.log"
        command = [str(SSHD), "-D", "-e", "-f", str(self.folder / "sshd_config")]
        with log.open("wb") as output:
            self.process = subprocess.Popen((self._as_root() if os.geteuid() == 0 else []) + command, stderr=output)
        wait_for(lambda: "Server listening" in log.read_text() or self.process.poll() is not None, "sshd")
        if self.process.poll() is not None:
            raise RuntimeError(f"sshd ended: {log.read_text()}")
        return self

    def __exit__(self, *_: object) -> None:
        self.process.kill()
        self.process.wait()
