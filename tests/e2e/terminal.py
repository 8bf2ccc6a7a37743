"""A program on a terminal of its own."""

import contextlib
import os
import select
import subprocess

from harness.cluster import wait_for


class Terminal:
    def __init__(self, *command, **options):
        self.keyboard, other_end = os.openpty()
        streams = {"stdin": other_end, "stdout": other_end, "stderr": other_end}
        self.process = subprocess.Popen(["setsid", "--ctty", *map(str, command)], **streams, **options)
        os.close(other_end)
        self.unread = b""

    def type(self, keys):
        os.write(self.keyboard, keys.encode())

    def read_until(self, text):
        """What has been shown since the last call, up to and with `text`."""

        def is_shown():
            # Reading fails once the program has ended.
            with contextlib.suppress(OSError):
                while select.select([self.keyboard], [], [], 0)[0]:
                    self.unread += os.read(self.keyboard, 65536)
            self.unread = self.unread.replace(b"\r\n", b"\n")
            return text.encode() in self.unread

        wait_for(is_shown, f"the terminal to show {text!r}")
        before, found, self.unread = self.unread.partition(text.encode())
        return (before + found).decode()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        print(self.unread)
        self.process.kill()
        self.process.wait()
        os.close(self.keyboard)
