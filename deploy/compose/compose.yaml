# An origin, three nodes, etcd and Prometheus on one machine. docs/deploy.md has the commands.
name: nearshard

x-confined: &confined
  read_only: true
  cap_drop: [ALL]
  security_opt: [no-new-privileges:true]
  restart: unless-stopped

x-node: &node
  <<: *confined
  image: nearshard:0.1.0
  pull_policy: never
  environment:
    NEARSHARD_ADMIN_TOKEN_FILE: /var/lib/nearshard/admin-token
  mem_limit: 1g
  # Longer than the nodes' shutdown_timeout.
  stop_grace_period: 40s
  healthcheck:
    test: [CMD, wget, -q, -Y, "off", -O, /dev/null, "http://127.0.0.1:8471/readyz"]
    interval: 2s
    timeout: 2s
    retries: 15
  depends_on:
    secrets: {condition: service_completed_successfully}
    etcd: {condition: service_started}
    origin: {condition: service_started}

services:
  # Builds the image, and makes the secrets the first time.
  secrets:
    <<: *confined
    image: nearshard:0.1.0
    build: {context: ../.., dockerfile: deploy/image/Dockerfile}
    pull_policy: build
    restart: "no"
    network_mode: none
    entrypoint: [sh, /make-secrets.sh]
    volumes:
      - ./make-secrets.sh:/make-secrets.sh:ro
      - secrets:/var/lib/nearshard

  origin:
    <<: *confined
    image: nginx:1.28-alpine
    user: "101:101"
    entrypoint: [nginx, -e, stderr, -c, /etc/origin.conf]
    tmpfs: [/tmp]
    volumes:
      - ./origin.conf:/etc/origin.conf:ro
      - ${MODELS:-./models}:/srv/models:ro

  etcd:
    <<: *confined
    build: {context: ., dockerfile: etcd.Dockerfile}
    entrypoint:
      - etcd
      - --data-dir=/var/lib/etcd/data
      - --listen-client-urls=http://0.0.0.0:2379
      - --advertise-client-urls=http://etcd:2379
      - --auto-compaction-retention=1h
    volumes:
      - etcd:/var/lib/etcd

  node1:
    <<: *node
    command: [serve, --node-id, node1, --advertise, "http://node1:8470"]
    ports: ["127.0.0.1:8470:8470", "127.0.0.1:8471:8471"]
    volumes:
      - &settings ./nearshard.yaml:/etc/nearshard/nearshard.yaml:ro
      - &secrets secrets:/var/lib/nearshard:ro
      - node1:/var/cache/nearshard

  node2:
    <<: *node
    command: [serve, --node-id, node2, --advertise, "http://node2:8470"]
    ports: ["127.0.0.1:8480:8470", "127.0.0.1:8481:8471"]
    volumes: [*settings, *secrets, "node2:/var/cache/nearshard"]

  node3:
    <<: *node
    command: [serve, --node-id, node3, --advertise, "http://node3:8470"]
    ports: ["127.0.0.1:8490:8470", "127.0.0.1:8491:8471"]
    volumes: [*settings, *secrets, "node3:/var/cache/nearshard"]

  prometheus:
    <<: *confined
    image: prom/prometheus:v2.53.0
    entrypoint:
      - prometheus
      - --config.file=/etc/prometheus/prometheus.yml
      - --storage.tsdb.path=/prometheus
    ports: ["127.0.0.1:9090:9090"]
    volumes:
      - ./prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - ../monitoring:/etc/monitoring:ro
      - *secrets
      - prometheus:/prometheus
    depends_on:
      secrets: {condition: service_completed_successfully}

volumes:
  secrets:
  etcd:
  node1:
  node2:
  node3:
  prometheus:
