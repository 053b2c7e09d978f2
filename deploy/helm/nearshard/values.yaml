# docs/deploy.md explains the chart. values-edge.yaml is the profile for GPU hosts.

# cluster: a StatefulSet whose pods act as one cache.
# edge: a DaemonSet with a node alone on each host.
profile: cluster

image:
  # Put your registry before it.
  repository: nearshard
  # By default the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# As in a settings file, such as `models: s3://my-bucket/models`. At least one is needed.
origins: {}
# Any other keys of a settings file, but for those that the values below set.
settings: {}

# Pods of a cluster. Each block has `settings.replicas` copies.
replicaCount: 3

# The RAM tier. A pod requests, and is limited to, this plus the headroom for its connections.
ram: 4Gi
memoryHeadroom: 1Gi
# Event loops, and the cores that a pod requests.
workers: 2
# Merged over the container's resources. Its memory cannot be set here.
resources: {}

# One for each device. The node uses `diskPercent` of each size. An entry may also have `class`
# and `dailyWrites`, as in docs/disks.md. In a cluster each is a claim, best of a `storageClass`
# of local volumes; at the edge each needs a `hostPath`.
disks:
  - name: cache
    size: 100Gi
diskPercent: 90

# Without endpoints, the members come from DNS, and there are releases but no aliases.
etcd:
  endpoints: []
  # By default /nearshard/NAMESPACE/NAME.
  prefix: ""

# A Secret with the keys admin-token, metrics-token and, for a cluster, cluster-secret. Without it
# the chart makes one, and keeps it over upgrades. Set it if you apply the output of `helm template`.
existingSecret: ""
# Further Secrets, each mounted at /etc/secrets/NAME for `origins` and `settings` to name.
secretMounts: []
# A Secret of type kubernetes.io/tls, for a TLS listener on port 8443.
tlsSecret: ""
# For the nodes' container, such as AWS_ACCESS_KEY_ID or HF_TOKEN.
env: []
envFrom: []

# After each install, upgrade and rollback, a hook warms this release, gates it, and points the
# alias at it. There is no hook without a name.
release:
  name: ""
  # As for `nearshard warm`, such as models/llama/.
  targets: []
  warmArgs: []
  # Such as [--max-p99, 50ms].
  gateArgs: []
  # Needs etcd.
  alias: ""
  # How long the hook waits for all pods to be ready.
  waitTimeout: 10m
  # Further tries after a step has failed. Each begins again, and fetches nothing twice.
  retries: 1
  # For the hook, such as the NEARSHARD_TOKEN with which the gate reads a protected origin.
  env: []

shutdown:
  # A pod serves on for this long, until Services have stopped sending it clients.
  delaySeconds: 5
  # Then its replies have this long to finish.
  timeoutSeconds: 30

# Pods that a node drain may evict at once. At the edge, pods that an upgrade replaces at once.
maxUnavailable: 1

service:
  type: ClusterIP
  annotations: {}
clusterDomain: cluster.local
# Whether a pod's first address is IPv6.
ipv6: false

serviceAccount:
  # Such as the role that may read a bucket.
  annotations: {}

podMonitor:
  # Needs the Prometheus Operator.
  enabled: false
  interval: 15s
  labels: {}

podAnnotations: {}
podLabels: {}
nodeSelector: {}
tolerations: []
# In place of the default, by which the pods of a cluster prefer different hosts.
affinity: {}
topologySpreadConstraints: []
priorityClassName: ""
