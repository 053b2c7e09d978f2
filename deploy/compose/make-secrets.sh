#!/bin/sh
# Makes each secret that the volume lacks, so that they stay the same from one start to the next.
set -eu
umask 077
cd /var/lib/nearshard

for name in cluster-secret admin-token metrics-token; do
    [ ! -s $name ] || continue
    head -c 32 /dev/urandom | sha256sum | head -c 64 >$name.new
    mv $name.new $name
done
# Prometheus runs as another user.
chmod 644 metrics-token
