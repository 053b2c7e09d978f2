# A node's settings. Check them with `nearshard check-config -c FILE`, and run them with
# `nearshard serve -c FILE`. docs/settings.md lists every key.

origins:
  # Served under /models/.
  models:
    url: https://store.example/models
    connections: 32
    # headers:
    #   Authorization: Bearer ${STORE_TOKEN}
    # mirrors:
    #   - http://regional-cache.example:8470/models
    # Only for clients with one of these tokens; see docs/access.md.
    # client_token_file: /etc/nearshard/models.token

  # A directory. A relative path starts from this file's folder.
  # tables: /srv/tables

listen: 127.0.0.1:8470
admin_listen: 127.0.0.1:8471
# Needed for any other admin address than loopback.
# admin_token_file: /etc/nearshard/admin.token

# tls_listen: 0.0.0.0:8443
# tls_cert: /etc/nearshard/cert.pem
# tls_key: /etc/nearshard/key.pem

ram: 2GiB
disks:
  - path: /var/cache/nearshard
    size: 100GiB

# How long an object is fresh where its origin does not say.
ttl: 60s

# A static cluster. Every node has the same list and secret, and its own id.
# node_id: a
# cluster_secret_file: /etc/nearshard/cluster.secret
# peers:
#   a: http://a.example:8470
#   b: http://b.example:8470
