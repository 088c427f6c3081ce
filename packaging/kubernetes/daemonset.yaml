# Both tiers on every node that is labelled edge=true. Set the image, the interface and the upstream.
apiVersion: v1
kind: ConfigMap
metadata:
  name: edge-limiter
data:
  edge-limiter.yaml: |
    kernel:
      interfaces: [eth0]
    listeners:
      - {address: "0.0.0.0:8080", health: /healthz, drain_notice: 5s}
    upstreams:
      api: {endpoints: "http://api.default.svc.cluster.local"}
    store:
      redis: ${REDIS_URL}
    limits:
      per-address: {per: ip, rate: 600/min}
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: edge-limiter
spec:
  selector:
    matchLabels: {app: edge-limiter}
  template:
    metadata:
      labels: {app: edge-limiter}
    spec:
      nodeSelector: {edge: "true"}
      hostNetwork: true
      dnsPolicy: ClusterFirstWithHostNet
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 45
      containers:
        - name: edge-limiter
          image: edge-limiter:0.1.0
          # The filter stays while a pod is replaced, and the next pod adopts it.
          args: [run, --keep-attached]
          env:
            - name: REDIS_URL
              valueFrom:
                secretKeyRef: {name: edge-limiter, key: redis-url}
          ports:
            - {name: http, containerPort: 8080}
          readinessProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
          resources:
            requests: {cpu: 250m, memory: 256Mi}
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: true   # Kubernetes requires it beside SYS_ADMIN
            capabilities:
              drop: [ALL]
              add: [SYS_ADMIN, NET_ADMIN, BPF, PERFMON, CHOWN, DAC_OVERRIDE, SETUID, SETGID]
          volumeMounts:
            - {name: config, mountPath: /etc/edge-limiter, readOnly: true}
            - {name: state, mountPath: /var/lib/edge-limiter}
      volumes:
        - name: config
          configMap: {name: edge-limiter}
        - name: state
          hostPath: {path: /var/lib/edge-limiter, type: DirectoryOrCreate}
