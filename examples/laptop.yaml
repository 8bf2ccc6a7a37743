# yaml-language-server: $schema=../schema/cluster.schema.json
# A laptop with 8 GB of memory and no GPU.
model: HuggingFaceTB/SmolLM2-1.7B-Instruct
device: cpu
quantize: int8  # half the memory, and half the bytes to read for each token

pools:
  decode: {replicas: 1, kv_cache: 2GiB}  # does both phases, on every core
  kv_store: {replicas: 1, memory: 512MiB, disk: 10GiB, max_age: 168h}  # conversations outlast a restart
  draft: {replicas: 1, method: suffix}
