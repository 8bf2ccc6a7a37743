"""What the benchmarks run: clusters that leave nothing behind, and programs from the build folder."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from harness.cluster import BINARY, Cluster

from bench.options import DOWNLOAD_SECONDS, Settings

BUILD = Path(BINARY).parent


def program(name: str) -> Path:
    """One of those in CMakeLists.txt."""
    return BUILD / "tools/bench" / name


@contextmanager
def started(model: Path | str, settings: Settings, parent_folder: Path | None = None) -> Iterator[Cluster]:
    with (
        tempfile.TemporaryDirectory(dir=parent_folder) as folder,
        Cluster(Path(folder), model, start_seconds=DOWNLOAD_SECONDS, **settings) as cluster,
    ):
        yield cluster
