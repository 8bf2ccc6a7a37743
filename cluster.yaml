# yaml-language-server: $schema=schema/cluster.schema.json
# Start with `tools/run`. docs/configuration.md lists every key.
model: HuggingFaceTB/SmolLM2-135M-Instruct  # a hub id or a folder; also its name in the API
listen: 127.0.0.1:8000

pools:
  router: {replicas: 1}   # HTTP, chat templates and tokenising
  prefill: {replicas: 1}  # computes prompts
  decode: {replicas: 1}   # pulls a prompt's KV and generates
  kv_store: {replicas: 1, memory: 1GiB, disk: 10GiB}  # keeps KV for every worker, and through a restart
  draft: {replicas: 1, method: suffix}  # guesses tokens from the prompt and earlier replies

routing:
  disaggregate: always    # auto | always | never
