import contextlib
import itertools
import os
import subprocess
import uuid
from pathlib import Path

import pytest
from harness import models
from harness.cluster import BINARY, Cluster
from harness.completions import complete

WORKER = {"threads": 1, "kv_cache": "64MiB"}
SANITIZED = Path(BINARY).parent.name in ("build-asan", "build-tsan")
limits_address_space = pytest.mark.skipif(SANITIZED, reason="a sanitizer reserves terabytes of addresses")


@pytest.fixture(scope="session", autouse=True)
def sanitizer_reports(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sanitizers")
    for name in ("ASAN_OPTIONS", "UBSAN_OPTIONS", "TSAN_OPTIONS"):
        os.environ[name] = f"{os.environ.get(name, '')} log_path='{folder}/report' print_stacktrace=1"
    return folder


@pytest.fixture(autouse=True)
def no_sanitizer_report(sanitizer_reports):
    """A cluster restarts a process that a sanitizer has ended, so the test itself may well pass."""
    yield
    reports = [report.rename(f"{report}.seen") for report in sanitizer_reports.glob("report.*[0-9]")]
    if reports:
        pytest.fail("\n".join(report.read_text(errors="replace") for report in reports), pytrace=False)


@pytest.fixture(scope="session")
def tiny_model(tmp_path_factory):
    return models.random_model(tmp_path_factory.mktemp("models") / "tiny", models.TINY)


@pytest.fixture(scope="session")
def small_model(tmp_path_factory):
    return models.random_model(tmp_path_factory.mktemp("models") / "small", models.SMALL)


@pytest.fixture(scope="session")
def sharded_model(tmp_path_factory, tiny_model):
    """The tiny model's weights, in several files."""
    folder = tmp_path_factory.mktemp("models") / "sharded"
    options = ["--shard-size", "100KB", "--tokenizer", tiny_model]
    subprocess.run([BINARY, "random-checkpoint", tiny_model / "config.json", folder, *options], check=True)
    return folder


@pytest.fixture
def start(tmp_path):
    """start(model, **settings) gives a running cluster. Its log is shown if the test fails."""
    numbers = itertools.count()
    with contextlib.ExitStack() as stack:

        def start_cluster(model, **settings):
            cluster = Cluster(tmp_path / f"cluster-{next(numbers)}", model, **settings)
            stack.callback(lambda: print(cluster.log_file.read_text()[-8000:]))
            return stack.enter_context(cluster)

        yield start_cluster


@pytest.fixture(scope="session")
def reference(tmp_path_factory):
    """reference(model, prompt, max_tokens, **fields) is the reply of one worker, alone and with nothing cached."""
    clusters = {}
    with contextlib.ExitStack() as stack:

        def reply(model, prompt, max_tokens, **fields):
            if model not in clusters:
                pools = {"decode": {"threads": 1, "kv_cache": "256MiB"}}
                clusters[model] = stack.enter_context(Cluster(tmp_path_factory.mktemp("reference"), model, pools=pools))
            return complete(clusters[model], prompt, max_tokens, cache_salt=uuid.uuid4().hex, **fields)

        yield reply


@pytest.fixture(scope="session")
def pair(tmp_path_factory, tiny_model):
    """A prefill and a decode worker, shared by the tests that leave them running."""
    settings = {"pools": {"prefill": WORKER, "decode": WORKER}, "routing": {"disaggregate": "always"}}
    with Cluster(tmp_path_factory.mktemp("pair"), tiny_model, **settings) as cluster:
        yield cluster


@pytest.fixture
def launch():
    """launch(cluster) runs `up`, or another command, in a session of its own, and does not wait for it."""
    with contextlib.ExitStack() as stack:

        def launch_cluster(cluster, *arguments, prefix=(), **variables):
            command = [*prefix, BINARY, *(arguments or ("up", cluster.file))]
            environment = {name: value for name, value in os.environ.items() if not name.startswith("HF_")}
            environment |= {"HF_HUB_OFFLINE": "1", "no_proxy": "127.0.0.1", **variables}
            with cluster.log_file.open("wb") as log:
                cluster.process = subprocess.Popen(
                    command, stdout=log, stderr=log, env=environment, start_new_session=True
                )
            stack.callback(lambda: print(cluster.log_file.read_text()[-8000:]))
            stack.push(cluster)
            return cluster

        yield launch_cluster
