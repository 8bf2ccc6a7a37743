# yaml-language-server: $schema=../schema/cluster.schema.json
# Kimi K2.5 on four machines, each with 8 x H200, 1 TiB of memory and a local SSD. Two compute prompts and two generate.
# To see what one holds: troupe plan moonshotai/Kimi-K2.5 --gpus 8xH200
model: moonshotai/Kimi-K2.5  # each machine downloads it; or name a folder that all of them have
listen: 127.0.0.1:8000  # add api_keys before you open this to the network
device: cuda
tls: certs  # filled by `troupe certs`; see docs/operations.md

# KV moves over these addresses' network, and over RDMA, unencrypted. Keep both private.
nodes:
  a: {address: "gpu-a:7000"}
  b: {address: "gpu-b:7000", ssh: gpu-b}
  c: {address: "gpu-c:7000", ssh: gpu-c}
  d: {address: "gpu-d:7000", ssh: gpu-d}

pools:
  router: {replicas: 4, nodes: [a]}
  # A prompt's chunks follow one another through the two stages.
  prefill: {replicas: 2, nodes: [a, b], tensor_parallel: 4, pipeline_parallel: 2, chunk_tokens: 4096}
  # On H100s this would not hold a whole context; use tensor_parallel: 2 and pipeline_parallel: 4.
  decode: {replicas: 2, nodes: [c, d], tensor_parallel: 8, max_batch: 128}
  kv_store: {replicas: 4, memory: 256GiB, disk: 2TiB}
  draft: {replicas: 2, nodes: [c, d], method: suffix, memory: 2GiB}

routing:
  max_queue: 1024
  max_wait: 2m
