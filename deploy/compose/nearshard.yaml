# The settings of all three nodes. compose.yaml adds each one's id and URL.
origins:
  models: http://origin:8080

listen: 0.0.0.0:8470
admin_listen: 0.0.0.0:8471
metrics_token_file: /var/lib/nearshard/metrics-token

workers: 2
ram: 512MiB
disk: /var/cache/nearshard:10GiB

etcd: http://etcd:2379
cluster_secret_file: /var/lib/nearshard/cluster-secret
