apiVersion: v1
kind: ConfigMap
metadata:
  name: troupe
  namespace: troupe
data:
  cluster.yaml: |
    model: HuggingFaceTB/SmolLM2-135M-Instruct
    listen: 0.0.0.0:8000
    admin: 0.0.0.0:8001
    state_dir: /var/lib/troupe
    tls: certs

    # One for each pod. A pod finds its own full name in /etc/hosts, so it can listen before DNS knows it.
    nodes:
      troupe-0: {address: "troupe-0.nodes.troupe.svc.cluster.local:7000"}
      troupe-1: {address: "troupe-1.nodes.troupe.svc.cluster.local:7000"}
      troupe-2: {address: "troupe-2.nodes.troupe.svc.cluster.local:7000"}

    pools:
      # Routers answer /health, so a pod without one is never ready.
      router: {replicas: 3, nodes: [troupe-0, troupe-1, troupe-2]}
      # A CPU limit hides none of the machine's cores, so `threads` must be given.
      prefill: {replicas: 1, nodes: [troupe-0], threads: 2, kv_cache: 1GiB}
      decode: {replicas: 2, nodes: [troupe-1, troupe-2], threads: 2, kv_cache: 1GiB}
      kv_store: {replicas: 3, memory: 1GiB, disk: 10GiB}
