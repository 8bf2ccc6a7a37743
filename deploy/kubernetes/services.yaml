# The API.
apiVersion: v1
kind: Service
metadata:
  name: troupe
  namespace: troupe
spec:
  selector: {app.kubernetes.io/name: troupe}
  ports:
    - {name: api, port: 8000, targetPort: api}
---
# The pods' own names. Nodes must find each other before any of them can be ready.
apiVersion: v1
kind: Service
metadata:
  name: nodes
  namespace: troupe
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {app.kubernetes.io/name: troupe}
  ports:
    - {name: agent, port: 7000, targetPort: agent}
---
# The controller, on the first node. Its metrics matter most when the cluster is not ready.
apiVersion: v1
kind: Service
metadata:
  name: troupe-admin
  namespace: troupe
  labels: {app.kubernetes.io/name: troupe, app.kubernetes.io/component: admin}
spec:
  publishNotReadyAddresses: true
  selector: {statefulset.kubernetes.io/pod-name: troupe-0}
  ports:
    - {name: admin, port: 8001, targetPort: admin}
