# yaml-language-server: $schema=../schema/cluster.schema.json
# One machine with 8 x H100, 512 GiB of memory and a local SSD, as four workers of two GPUs each.
# To see what one holds: troupe plan Qwen/Qwen3-32B --gpus 2xH100
model: Qwen/Qwen3-32B
listen: 127.0.0.1:8000  # add api_keys before you open this to the network
device: cuda

# Alike in both pools, so that a worker can change pools and keep its weights.
x-worker: &worker {tensor_parallel: 2, max_batch: 128, chunk_tokens: 2048}

pools:
  router: {replicas: 2}
  prefill: {<<: *worker, replicas: 1}
  decode: {<<: *worker, replicas: 3}
  kv_store: {replicas: 1, memory: 128GiB, disk: 1TiB}
  draft: {replicas: 1, method: suffix}

# Moves the four workers between the pools as the traffic changes.
autoscale: {first_token: 1s, per_token: 40ms}
