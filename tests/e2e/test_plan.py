"""`troupe plan`, which needs neither weights nor a cluster."""

import json

import pytest
from commands import troupe
from harness.cluster import ROOT

KIMI = ROOT / "tests/fixtures/families/kimi_k25"


def plan(*arguments):
    return troupe("plan", *arguments)


@pytest.fixture
def llama_7b(tmp_path):
    config = tmp_path / "llama.json"
    config.write_text('{"model_type": "llama"}')
    return config


def test_totals_are_the_ranks_sums_and_a_repeated_latent_counts_once():
    report = json.loads(plan(KIMI, "--gpus", "4x8GiB", "--tensor-parallel", 2, "--json").stdout)
    assert (report["tensor_parallel"], report["pipeline_parallel"]) == (2, 2)
    for field in ("weights_bytes", "kv_bytes"):
        assert report[field] == sum(rank[field] for rank in report["ranks"])
    layers, latent_bytes = 2, 2 * (32 + 16)
    assert report["kv_bytes"] == 2 * report["kv_tokens"] * layers * latent_bytes


@pytest.mark.parametrize("hardware", [["--gpus", "1xH100"], ["--device", "cpu", "--memory", "64GiB"]])
def test_weights_are_two_bytes_a_parameter_and_labelled_as_calculated(llama_7b, hardware):
    assert json.loads(plan(llama_7b, *hardware, "--json").stdout)["weights_bytes"] == pytest.approx(2 * 6.738e9, 0.01)
    assert "Calculated, not measured" in plan(llama_7b, *hardware).stdout


def test_a_model_that_does_not_fit_fails_until_it_is_quantised(llama_7b):
    refused = plan(llama_7b, "--gpus", "8GiB", "--json")
    assert refused.returncode == 4
    assert "does not fit" in refused.stderr
    assert json.loads(refused.stdout)["kv_tokens"] == 0
    assert plan(llama_7b, "--gpus", "8GiB", "--quantize", "int4").returncode == 0


@pytest.mark.parametrize(
    ("flags", "named"),
    [
        ("", "--gpus 8xH100"),
        ("--gpus 0xH100", "--gpus"),
        ("--gpus 8xH1000", "H200"),
        ("--gpus 8xH100 --quantize int3", "--quantize"),
        ("--gpus 8xH100 --expert-parallel 2", "no experts"),
        ("--gpus 8xH100 --tensor-parallel 3", "does not divide"),
    ],
)
def test_a_mistake_is_named(llama_7b, flags, named):
    refused = plan(llama_7b, *flags.split())
    assert refused.returncode == 2
    assert named in refused.stderr
