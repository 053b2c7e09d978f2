# Debian's etcd, which is the one that nearshard is tested with.
FROM debian:12-slim
RUN apt-get update && apt-get install -y --no-install-recommends etcd-server \
    && rm -rf /var/lib/apt/lists/* && install -d -o etcd -g etcd /var/lib/etcd
USER etcd
