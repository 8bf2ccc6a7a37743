# yaml-language-server: $schema=/usr/share/doc/troupe/schema/cluster.schema.json
# What troupe.service runs. /usr/share/doc/troupe has the examples, and docs/configuration.md with every key.
model: HuggingFaceTB/SmolLM2-135M-Instruct
listen: 127.0.0.1:8000
state_dir: /var/lib/troupe  # the service can write only here and in /var/cache/troupe

pools:
  decode: {replicas: 1}
  kv_store: {replicas: 1, memory: 1GiB, disk: 10GiB}
  draft: {replicas: 1, method: suffix}
