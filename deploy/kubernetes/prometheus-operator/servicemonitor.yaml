apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: troupe
  namespace: troupe
spec:
  jobLabel: app.kubernetes.io/name
  selector:
    matchLabels: {app.kubernetes.io/name: troupe, app.kubernetes.io/component: admin}
  endpoints:
    - port: admin
      interval: 15s
      # Off loopback, /metrics needs the admin token.
      authorization:
        credentials: {name: troupe-admin, key: token}
