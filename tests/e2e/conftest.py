import contextlib
import itertools
import uuid

import pytest
from harness import models
from harness.cluster import Cluster
from harness.completions import complete


@pytest.fixture(scope="session")
def tiny_model(tmp_path_factory):
    return models.random_model(tmp_path_factory.mktemp("models") / "tiny", models.TINY)


@pytest.fixture(scope="session")
def small_model(tmp_path_factory):
    return models.random_model(tmp_path_factory.mktemp("models") / "small", models.SMALL)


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
