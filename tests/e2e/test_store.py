import random
import shutil
import signal
import stat
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import models
from harness.cluster import Cluster, wait_for
from harness.completions import complete, random_prompt

# A block of the small model is 64 KiB. The worker holds two of these prompts, and the store's memory three.
PROMPT_TOKENS = 330
CACHEABLE = 320
WORKER = {"threads": 1, "kv_cache": "1536KiB"}
WINDOWS = {
    "architectures": ["Qwen2ForCausalLM"],
    "model_type": "qwen2",
    "use_sliding_window": True,
    "sliding_window": 70,
    "max_window_layers": 4,
}
STORE = {"memory": "2MiB", "disk": "64MiB"}


def pools(workers=1, stores=1, **store):
    return {"decode": {**WORKER, "replicas": workers}, "kv_store": {**STORE, "replicas": stores, **store}}


def prompt(number):
    return random_prompt(PROMPT_TOKENS, number)


def stores_of(cluster):
    return [actor for actor in cluster.admin("status")["actors"] if actor["pool"] == "kv_store"]


def flush(cluster):
    def flushed():
        actors = cluster.admin("status")["actors"]
        return not any(actor.get("blocks_to_deposit") or actor.get("unwritten_blocks") for actor in actors)

    wait_for(flushed, "every block to reach the disk")


def fill(cluster, count, **fields):
    replies = []
    for number in range(count):
        replies.append(complete(cluster, prompt(number), 8, **fields))
        flush(cluster)
    return replies


def restart(cluster, between=lambda: None):
    assert cluster.stop() == 0
    between()
    cluster.start()


def segments(cluster):
    return sorted(path for path in (cluster.folder / "state/kv").rglob("*") if path.is_file() and path.stat().st_size)


def errors(cluster):
    totals = stores_of(cluster)[0]["totals"]
    return totals["read_errors"] + totals["write_errors"] + totals["damaged_records"]


def test_c1_conversations_pushed_to_disk_resume_together(start, reference, small_model):
    cluster = start(small_model, pools=pools())
    fill(cluster, 32)
    next_turns = [random_prompt(PROMPT_TOKENS + 20, number) for number in range(32)]
    with ThreadPoolExecutor(32) as clients:
        replies = list(clients.map(lambda turn: complete(cluster, turn, 8), next_turns))

    assert replies == [reference(small_model, turn, 8) for turn in next_turns]
    assert [reply.cached_tokens for reply in replies] == [CACHEABLE] * 32
    traces = [cluster.admin("trace", reply.request_id) for reply in replies]
    assert sum(trace["recomputed_tokens"] for trace in traces) == 0
    assert sum(trace["reused_tokens"]["disk"] for trace in traces) >= 16 * CACHEABLE
    wait_for(cluster.is_clean, "a clean ledger")


def test_generated_tokens_outlive_a_restart_in_private_files(start, reference, small_model):
    cluster = start(small_model, pools=pools())
    favourite = {"logit_bias": {"77": 100}}
    complete(cluster, prompt(1), 100, **favourite)
    restart(cluster)

    next_turn = prompt(1) + [77] * 100
    reply = complete(cluster, next_turn, 8)
    assert reply == reference(small_model, next_turn, 8)
    assert cluster.admin("trace", reply.request_id)["reused_tokens"] == {
        "worker": 0,
        "peer": 0,
        "memory": 0,
        "disk": 416,
    }
    assert {stat.S_IMODE(path.stat().st_mode) for path in segments(cluster)} == {0o600}


@pytest.mark.parametrize(("stores", "tier"), [(1, "memory"), (0, "peer")])
def test_a_prompt_is_computed_once_whichever_worker_gets_it(start, small_model, stores, tier):
    cluster = start(small_model, pools=pools(workers=3, stores=stores), routing={"policy": "round_robin"})
    [first] = fill(cluster, 1)
    for _ in range(2):
        reply = complete(cluster, prompt(0), 8)
        trace = cluster.admin("trace", reply.request_id)
        assert reply == first
        assert (trace["reused_tokens"][tier], trace["pulled_tokens"]) == (CACHEABLE, CACHEABLE)


def test_a_prefill_worker_fetches_from_the_store(start, small_model):
    cluster = start(small_model, pools={**pools(), "prefill": WORKER}, routing={"disaggregate": "always"})
    first = fill(cluster, 4)[0]
    reply = complete(cluster, prompt(0), 8)
    trace = cluster.admin("trace", reply.request_id)
    assert reply == first
    assert (trace["prefill"], trace["cached_tokens"], trace["recomputed_tokens"]) == ("prefill-0", CACHEABLE, 0)
    assert trace["reused_tokens"]["memory"] + trace["reused_tokens"]["disk"] > 0


def test_c2_no_tier_serves_another_tenant_or_other_weights(start, tmp_path):
    model = models.random_model(tmp_path / "model", models.SMALL)
    cluster = start(model, pools=pools(), api_keys={"red": "red-key", "blue": "blue-key"})
    red, blue = ({"authorization": f"Bearer {tenant}-key"} for tenant in ("red", "blue"))
    [first] = fill(cluster, 1, headers=red)
    assert complete(cluster, prompt(0), 8, headers=blue).cached_tokens == 0
    restart(cluster)
    assert complete(cluster, prompt(0), 8, headers=red).cached_tokens == CACHEABLE

    def swap_weights():
        shutil.rmtree(model)
        models.random_model(model, models.SMALL, seed=1)

    restart(cluster, swap_weights)
    reply = complete(cluster, prompt(0), 8, headers=red)
    assert reply.cached_tokens == 0
    assert reply != first


def delete(path):
    path.unlink()


def cut(path):
    with path.open("r+b") as file:
        file.truncate(100_000)


def flip_bits(path):
    data = bytearray(path.read_bytes())
    # Past the segment's own header, at least once in every block.
    for offset in range(8192, len(data), 30_000):
        data[offset] ^= 1
    with path.open("r+b") as file:
        file.write(data)


@pytest.mark.parametrize("damage", [delete, cut, flip_bits])
@pytest.mark.parametrize("while_running", [True, False])
def test_c3_damaged_files_cost_only_hits(start, small_model, damage, while_running):
    cluster = start(small_model, pools=pools())
    replies = fill(cluster, 8)

    def damage_all():
        assert segments(cluster)
        for path in segments(cluster):
            damage(path)

    if while_running:
        damage_all()
    else:
        restart(cluster, damage_all)
    assert fill(cluster, 8) == replies
    # A file that went while no store ran leaves nothing to notice.
    if while_running or damage is not delete:
        wait_for(lambda: errors(cluster), "a counted error")
    assert [store["restarts"] for store in stores_of(cluster)] == [0]
    restart(cluster)
    assert fill(cluster, 8) == replies


def test_c3_a_full_disk_costs_only_hits(launch, reference, small_model, tmp_path):
    cluster = Cluster(tmp_path, small_model, pools=pools())
    disk = tmp_path / "state/kv"
    disk.mkdir(parents=True)
    # The mount is private to the cluster's processes, and goes with them.
    on_a_small_disk = ["unshare", "-rm", "sh", "-c", 'mount -t tmpfs -o size=1m none "$0" && exec "$@"', disk]
    if subprocess.run([*on_a_small_disk, "true"], check=False).returncode != 0:
        pytest.skip("mount namespaces cannot be made here")
    launch(cluster, prefix=on_a_small_disk)
    wait_for(cluster.healthy, "the cluster to come up")

    expected = [reference(small_model, prompt(number), 8) for number in range(8)]
    for _ in range(2):
        assert [complete(cluster, prompt(number), 8) for number in range(8)] == expected
    wait_for(lambda: stores_of(cluster)[0]["totals"]["write_errors"], "a counted error")
    assert cluster.stop() == 0


def test_c3_a_store_killed_while_it_writes_gives_no_wrong_block(start, reference, small_model):
    cluster = start(small_model, pools=pools())
    numbers = [random.Random(round_).randrange(16) for round_ in range(96)]
    with ThreadPoolExecutor(2) as clients:
        replies = [clients.submit(complete, cluster, prompt(number), 8) for number in numbers]
        for kills in range(1, 4):
            replies[kills * 12].result()
            cluster.signal("kv_store-0", signal.SIGKILL)
            wait_for(
                lambda n=kills: [(s["restarts"], s["state"]) for s in stores_of(cluster)] == [(n, "ready")], "a restart"
            )
    expected = [reference(small_model, prompt(number), 8) for number in range(16)]
    assert [reply.result() for reply in replies] == [expected[number] for number in numbers]
    restart(cluster)
    assert fill(cluster, 16) == expected


def test_a_frozen_store_holds_up_no_request_for_good(start, small_model):
    cluster = start(small_model, pools=pools())
    replies = fill(cluster, 4)
    cluster.signal("kv_store-0", signal.SIGSTOP)
    assert [complete(cluster, prompt(number), 8) for number in range(4)] == replies
    wait_for(cluster.is_clean, "a clean ledger")


def test_the_disk_stays_within_its_budget_and_keeps_the_active_conversation(start, small_model):
    cluster = start(small_model, pools=pools(disk="4MiB"))
    for number in range(1, 17):
        complete(cluster, prompt(number), 8)
        flush(cluster)
        assert complete(cluster, prompt(0), 8).cached_tokens == (CACHEABLE if number > 1 else 0)
        flush(cluster)
        assert sum(path.stat().st_size for path in segments(cluster)) <= 4 << 20
    restart(cluster)
    assert [complete(cluster, prompt(number), 8).cached_tokens for number in (0, 1)] == [CACHEABLE, 0]


def test_resizing_the_store_pool_loses_nothing(start, small_model):
    cluster = start(small_model, pools=pools(stores=2))
    replies = fill(cluster, 24)
    assert all(store["stored_blocks"] > 0 for store in stores_of(cluster))

    for replicas in (3, 1):
        cluster.admin("scale", "kv_store", replicas)
        again = fill(cluster, 24)
        assert again == replies
        assert [reply.cached_tokens for reply in again] == [CACHEABLE] * 24
    assert [store["stored_blocks"] for store in stores_of(cluster)] == [240]


def test_a_store_with_less_memory_than_a_deposit_takes_every_block(start, small_model):
    cluster = start(small_model, pools=pools(memory="256KiB") | {"decode": {"threads": 1, "kv_cache": "4MiB"}})
    replies = fill(cluster, 12)
    [worker] = cluster.admin("cache", "stats")["workers"]
    assert (worker["deposited_blocks"], worker["undeposited_blocks"]) == (120, 0)
    assert worker["evicted_blocks"] >= 120 - 64
    again = fill(cluster, 12)
    assert again == replies
    assert [reply.cached_tokens for reply in again] == [CACHEABLE] * 12


def test_a_sliding_window_model_resumes_from_disk_at_any_length(start, reference, tmp_path):
    model = models.random_model(tmp_path / "model", models.SMALL | WINDOWS)
    cluster = start(model, pools=pools())
    fill(cluster, 6)
    for number, size in enumerate([PROMPT_TOKENS + 20, 200, 40]):
        restart(cluster)
        turn = random_prompt(size, number)
        reply = complete(cluster, turn, 8)
        assert reply == reference(model, turn, 8)
        assert cluster.admin("trace", reply.request_id)["reused_tokens"]["disk"] == min(size // 32 * 32, CACHEABLE)


def test_long_prompts_spread_over_stores_and_outlast_a_scale_down_on_tcp(start, small_model, monkeypatch):
    monkeypatch.setenv("UCX_TLS", "tcp")
    monkeypatch.setenv("UCX_NET_DEVICES", "lo")
    # Three runs of blocks each, of which the worker holds one prompt's.
    prompts = [random_prompt(4200, number) for number in range(2)]
    cluster = start(small_model, pools=pools(stores=4) | {"decode": {"threads": 1, "kv_cache": "8448KiB"}})
    replies = [complete(cluster, tokens, 4) for tokens in prompts]
    flush(cluster)
    assert sum(store["stored_blocks"] > 0 for store in stores_of(cluster)) > 1
    for replicas in (4, 2, 1):
        cluster.admin("scale", "kv_store", replicas)
        again = [complete(cluster, tokens, 4) for tokens in prompts]
        assert again == replies
        assert [reply.cached_tokens for reply in again] == [4192] * 2
        flush(cluster)
    assert len(list((cluster.folder / "state/kv").iterdir())) == 1
    [pair] = cluster.admin("doctor", "--fabric")["fabric"]
    assert all("tcp" in link["transport"] for link in [pair, *cluster.admin("inspect", "decode-0")["peers"]])


def test_blocks_expire_at_the_maximum_age(start, small_model):
    cluster = start(small_model, pools=pools(max_age="1s"))
    fill(cluster, 1)
    wait_for(lambda: stores_of(cluster)[0]["totals"]["expired_blocks"] == 10, "the blocks to expire")
    restart(cluster)
    assert complete(cluster, prompt(0), 8).cached_tokens == 0


def test_clearing_a_tenant_empties_every_tier_of_it_alone(start, small_model):
    cluster = start(small_model, pools=pools(), api_keys={"red": "red-key", "blue": "blue-key"})
    red, blue = ({"authorization": f"Bearer {tenant}-key"} for tenant in ("red", "blue"))
    for headers in (red, blue):
        fill(cluster, 1, headers=headers)
    assert cluster.admin("cache", "clear", "--tenant", "red")["blocks"] == 20
    restart(cluster)
    assert [complete(cluster, prompt(0), 8, headers=key).cached_tokens for key in (red, blue)] == [0, CACHEABLE]

    stats = cluster.admin("cache", "stats")
    assert (stats["prompt_tokens"], stats["reused_tokens"]) == (2 * PROMPT_TOKENS, CACHEABLE)
    assert "kv_store-0" in cluster.run("cache", "stats").stdout
    cluster.admin("cache", "clear")
    assert [complete(cluster, prompt(0), 8, headers=key).cached_tokens for key in (red, blue)] == [0, 0]
