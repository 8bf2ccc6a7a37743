apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: troupe
  namespace: troupe
spec:
  replicas: 3  # the nodes in cluster.yaml
  serviceName: nodes
  # No pod is ready until every pool is up, so they cannot start one after another.
  podManagementPolicy: Parallel
  # /health is 200 while any decode worker serves. This gives a new pod's own worker time to load before the next stops.
  minReadySeconds: 60
  selector:
    matchLabels: {app.kubernetes.io/name: troupe}
  template:
    metadata:
      labels: {app.kubernetes.io/name: troupe}
    spec:
      # The pause in preStop, and a drain of at most 45 s.
      terminationGracePeriodSeconds: 60
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      affinity:
        # Without the static CPU manager, pods on one machine pin their workers to the same cores.
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels: {app.kubernetes.io/name: troupe}
      initContainers:
        # The agent rewrites this file, so the Secret cannot be mounted in its place.
        - name: admin-token
          image: &image troupe:0.1.0
          command: [install, -m, "600", /run/admin/token, /var/lib/troupe/admin_token]
          securityContext: &confined
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          resources:
            limits: {cpu: 100m, memory: 32Mi}
          volumeMounts:
            - {name: admin-token, mountPath: /run/admin, readOnly: true}
            - {name: state, mountPath: /var/lib/troupe}
      containers:
        - name: troupe
          image: *image
          args: [node, -f, /etc/troupe/cluster.yaml, --name, $(POD_NAME)]
          env:
            - name: POD_NAME
              valueFrom:
                fieldRef: {fieldPath: metadata.name}
            - name: HF_TOKEN
              valueFrom:
                secretKeyRef: {name: troupe-hub, key: token, optional: true}
          ports:
            - {name: agent, containerPort: 7000}
            - {name: api, containerPort: 8000}
            - {name: admin, containerPort: 8001}
          # The agent listens once the model is downloaded and hashed, which may take an hour here.
          startupProbe:
            tcpSocket: {port: agent}
            periodSeconds: 5
            failureThreshold: 720
          # Not /health: it fails on every pod when the decode workers are lost, and the agent restarts those itself.
          livenessProbe:
            tcpSocket: {port: agent}
            periodSeconds: 10
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /health, port: api}
            periodSeconds: 2
            timeoutSeconds: 2
          lifecycle:
            # SIGTERM closes the API's port at once, so the Service must first stop sending to it.
            preStop:
              exec: {command: [sleep, "5"]}
          securityContext: *confined
          resources:
            limits:
              cpu: "3"
              memory: 4Gi
              # nvidia.com/gpu: 1
          volumeMounts:
            - {name: config, mountPath: /etc/troupe, readOnly: true}
            - {name: certs, mountPath: /etc/troupe/certs, readOnly: true}
            - {name: state, mountPath: /var/lib/troupe}
            - {name: models, mountPath: /var/cache/troupe}
            - {name: shm, mountPath: /dev/shm}
      volumes:
        - name: config
          configMap: {name: troupe}
        - name: certs
          secret: {secretName: troupe-certs, defaultMode: 0440}
        - name: admin-token
          secret: {secretName: troupe-admin, defaultMode: 0440}
        # NCCL needs more than a container's 64 MiB.
        - name: shm
          emptyDir: {medium: Memory, sizeLimit: 1Gi}
  volumeClaimTemplates:
    - metadata: {name: state}
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 12Gi}  # a store's disk, and logs
    - metadata: {name: models}
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 2Gi}
