# The settings of nearshard.service. Check them with `nearshard check-config -c FILE`. Then
# `systemctl reload nearshard` applies origins, tokens, certificates and peers, and a restart the
# rest. `man nearshard` lists every setting under serve: --admin-listen is admin_listen here.

origins:
  # /srv/nearshard/a.bin is served as /local/a.bin. The user nearshard must be able to read it.
  local: /srv/nearshard
  # models: https://store.example/models
  # bucket: s3://bucket/prefix
  # hub: hf://

# Only this machine can connect. Whoever can connect may read any origin that has no tokens.
listen: 127.0.0.1:8470
# listen: 0.0.0.0:8470
admin_listen: 127.0.0.1:8471

# A quarter of the memory.
ram: auto

# Without a size, a quarter of the free space. The service can write to no other folder until
# `systemctl edit nearshard` adds it under [Service], as in ReadWritePaths=/mnt/nvme/nearshard.
disks:
  - path: /var/cache/nearshard
    # size: 100GiB

# access_log: /var/log/nearshard/access.log
