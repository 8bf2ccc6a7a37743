apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: troupe
  namespace: troupe
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: troupe}
---
# KV moves over ports that workers choose, with no authentication, so only the nodes may reach those.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: troupe
  namespace: troupe
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: troupe}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {app.kubernetes.io/name: troupe}
    - ports:
        - port: api
    - from:
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: monitoring}
      ports:
        - port: admin
