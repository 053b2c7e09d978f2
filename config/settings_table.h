/* Every setting: field, type, default, least, most, help.
 * The field gives the YAML key (max_ids), the flag (--max-ids) and the variable
 * (NEARSHARD_MAX_IDS). A default is written as a user would type it; NULL means unset, and
 * "auto" is worked out from the machine. */
#ifndef CONFIG_SETTINGS_TABLE_H
#define CONFIG_SETTINGS_TABLE_H

#define ORIGINS_MAX 256

/* clang-format off */
#define NODE_SETTINGS(X) \
    X(origin, ORIGINS, NULL, 0, ORIGINS_MAX, "A named source: an http(s) URL, s3://BUCKET/PREFIX, hf:// or a directory") \
    X(s3_endpoint, URL, NULL, 0, 0, "Where s3:// origins live; by default $AWS_ENDPOINT_URL_S3, $AWS_ENDPOINT_URL or AWS") \
    X(hf_endpoint, URL, "https://huggingface.co", 0, 0, "Where hf:// origins live") \
    X(hf_grace, DURATION, "1h", 0, 365 * DAY_MS, "While the Hub is down, how long a token that it last accepted still reads a private or gated repository") \
    X(listen, ADDRESSES, "127.0.0.1:8470", 0, 16, "Where to serve HTTP/1.1 and prior-knowledge HTTP/2") \
    X(tls_listen, ADDRESSES, NULL, 0, 16, "Where to serve the same over TLS, with ALPN") \
    X(tls_cert, PATH, NULL, 0, 0, "PEM certificate chain for the TLS listeners") \
    X(tls_key, PATH, NULL, 0, 0, "PEM private key for the TLS listeners") \
    X(admin_listen, ADDRESSES, "127.0.0.1:8471", 0, 16, "Where to serve metrics and the admin API") \
    X(admin_token_file, PATH, NULL, 0, 0, "File of tokens for the admin listener, one on each line; by default the token in $NEARSHARD_ADMIN_TOKEN. Needed beyond loopback") \
    X(metrics_token_file, PATH, NULL, 0, 0, "File of further tokens that are good for /metrics alone") \
    X(workers, COUNT, "auto", 1, 1024, "Event loops; auto is the usable cores") \
    X(ram, SIZE, "auto", 16 * MIB, 16 * TIB, "RAM tier; auto is a quarter of memory or of the cgroup's limit") \
    X(disk, DISKS, "auto", 0, 64, "Disk tier, or none; auto is nearshard in the user's cache folder. Without a size, a quarter of the free space. The class is fast or capacity, and past its daily writes a disk stores only what is pinned") \
    X(disk_threads, COUNT, "16", 1, 1024, "Threads that read from the disk tier") \
    X(disk_timeout, DURATION, "10s", 200, HOUR_MS, "How long a call may take before its disk counts as hung, and is taken out of service") \
    X(disk_retry, DURATION, "1m", 100, DAY_MS, "How long a disk stays out of service before it is tried again; this doubles with each relapse") \
    X(disk_move_interval, DURATION, "1m", 0, DAY_MS, "Time between rounds of moving segments between fast and capacity disks; 0 for none") \
    X(disk_upkeep_rate, SIZE, "100MiB", MIB, TIB, "Bytes a second that the scrub and those moves read, from all disks together") \
    X(pin_percent, COUNT, "80", 0, 90, "Share of each disk that releases and pre-staged files may take") \
    X(verify_interval, DURATION, "24h", 0, 3650 * DAY_MS, "Time between passes of the scrub, which reads back all that is on disk; 0 for none") \
    X(read_ahead, SIZE, "128MiB", 0, 1 * GIB, "How far a download fetches ahead of its client") \
    X(table_fill_percent, COUNT, "50", 0, 100, "A table in use is filled in the background if it takes at most this share of the cache") \
    X(hot_rows, COUNT, "1000000", 0, 16777216, "Most hot rows that are saved for a restart, or carried over to a new version; 0 for none") \
    X(hot_rows_interval, DURATION, "5m", 100, DAY_MS, "Time between savings of the hot rows, besides the one at shutdown") \
    X(hot_rows_wait, DURATION, "20s", 0, 50 * SECOND_MS, "How long the switch of an alias or a kept-warm path waits for the new version's hot rows") \
    X(ttl, DURATION, "60s", 0, 3650 * DAY_MS, "Freshness where the origin states none") \
    X(negative_ttl, DURATION, "5s", 0, DAY_MS, "How long a 404 is remembered") \
    X(stale_if_error, DURATION, "365d", 0, 3650 * DAY_MS, "How long past its freshness an object is served while its origin fails, where the origin states nothing") \
    X(keep_warm, STRINGS, NULL, 0, 256, "An ORIGIN/PATH, prefix or index to keep pinned; after a change, its old version is served until the new one is warm") \
    X(keep_warm_interval, DURATION, "60s", 100, DAY_MS, "Time between checks of kept-warm paths at their origins") \
    X(ready_after, STRINGS, NULL, 0, 64, "What /readyz waits for after a start: keep-warm, or releases/NAME for a release or an alias") \
    X(warm_timeout, DURATION, "2m", 100, DAY_MS, "How long a warm job may make no progress, as while a node restarts") \
    X(access_log, PATH, NULL, 0, 0, "File to append a line per request to, or - for standard output") \
    X(log_level, LOG_LEVEL, "info", 0, 0, "Least level to log: debug, info, warn or error") \
    X(log_format, LOG_FORMAT, "text", 0, 0, "Format of the log and the access log: text or json") \
    X(shutdown_timeout, DURATION, "30s", 0, DAY_MS, "How long replies may go on after SIGTERM") \
    X(max_connections, COUNT, "16384", 1, 10000000, "Open client connections") \
    X(max_streams, COUNT, "128", 1, 10000, "Requests in flight on one HTTP/2 connection") \
    X(max_header_size, SIZE, "64KiB", KIB, MIB, "A request's line and headers") \
    X(max_body_size, SIZE, "16MiB", KIB, GIB, "A request's body") \
    X(max_ranges, COUNT, "64", 1, 10000, "Ranges in one Range header") \
    X(max_ids, COUNT, "65536", 1, 16777216, "Ids in one row request") \
    X(max_reply_size, SIZE, "256MiB", KIB, 2 * GIB, "The reply to a row request") \
    X(max_queued_reads, COUNT, "4096", 1, 16777216, "Reads of one priority that may wait for the disks, for one origin or for memory, before new requests get a 503") \
    X(idle_timeout, DURATION, "75s", 10, DAY_MS, "How long a connection with no request stays open") \
    X(read_timeout, DURATION, "30s", 10, DAY_MS, "How long a client may take to send a request") \
    X(write_timeout, DURATION, "60s", 10, DAY_MS, "How long a client may take none of its reply") \
    X(node_id, STRING, NULL, 0, 128, "This node's stable name in a cluster; by default the host name") \
    X(peer, PEERS, NULL, 0, 4096, "A member of a static cluster; the list may include this node") \
    X(discover, STRING, NULL, 0, 1024, "Find members by DNS: dns://[SERVER:PORT/]NAME:PORT, or dns+https:// for TLS") \
    X(etcd, URLS, NULL, 0, 16, "Find members through this etcd v3 server") \
    X(etcd_prefix, STRING, "/nearshard", 1, 256, "Where this cluster keeps its keys in etcd") \
    X(advertise, URL, NULL, 0, 0, "The URL at which peers reach this node") \
    X(zone, STRING, NULL, 0, 128, "This node's zone; replicas are spread over zones") \
    X(weight, COUNT, "100", 1, 1000000, "This node's share of blocks, relative to its peers'") \
    X(replicas, COUNT, "1", 1, 8, "Copies of each block") \
    X(cluster_secret_file, PATH, NULL, 0, 0, "File with the secret that peers prove to each other") \
    X(second_secret_file, PATH, NULL, 0, 0, "File with another secret that peers may prove, while the cluster's is being changed") \
    X(peer_ca_file, PATH, NULL, 0, 0, "PEM certificates to trust for https peers and etcd, in place of the system's") \
    X(grace_period, DURATION, "5m", 0, DAY_MS, "How long a member that vanished keeps its blocks") \
    X(health_interval, DURATION, "1s", 10, HOUR_MS, "Time between health checks, and between DNS look-ups") \
    X(peer_timeout, DURATION, "2s", 100, HOUR_MS, "How long a peer may be silent before it is passed over") \
    X(peer_connections, COUNT, "32", 1, 1024, "Reads in flight to one peer") \
    X(hedge_percent, COUNT, "5", 0, 100, "Share of peer reads that may be repeated at another owner when slow")

/* These of the node's settings take effect at a reload, as do all those of origins. */
#define RELOADED_SETTINGS(X) \
    X(origin) X(s3_endpoint) X(hf_endpoint) X(tls_cert) X(tls_key) X(admin_token_file) \
    X(metrics_token_file) X(log_level) X(peer) X(cluster_secret_file) X(second_secret_file)

/* Each origin but a directory has these. YAML: under the origin's name. Flag: --origin-connections [NAME=]8. */
#define ORIGIN_SETTINGS(X) \
    X(mirror, URLS, NULL, 0, 8, "A URL with the same objects, tried in order before the origin's own") \
    X(header, HEADERS, NULL, 0, 32, "An extra request header, as Name: value") \
    X(ca_file, PATH, NULL, 0, 0, "PEM certificates to trust, in place of the system's") \
    X(connections, COUNT, "32", 1, 1024, "Requests in flight") \
    X(connect_timeout, DURATION, "5s", 10, HOUR_MS, "Time allowed to connect") \
    X(stall_timeout, DURATION, "15s", 100, HOUR_MS, "How long the origin may be silent in a request") \
    X(retries, COUNT, "4", 0, 20, "Further attempts after a failure that brought no bytes") \
    X(store_private, SWITCH, "no", 0, 0, "Cache replies marked private, as a protected nearshard sends them") \
    X(inward_redirects, SWITCH, "no", 0, 0, "Let a public server redirect to a private, loopback or link-local address, and a private one to the last two") \
    X(max_redirects, COUNT, "5", 0, 20, "Redirects to follow")

/* For s3:// and hf:// origins. */
#define ORIGIN_SERVICE_SETTINGS(X) \
    X(endpoint, URL, NULL, 0, 0, "Where this s3:// or hf:// origin lives, in place of s3_endpoint or hf_endpoint")

#define ORIGIN_HUB_SETTINGS(X) \
    X(hf_token_file, PATH, NULL, 0, 0, "File with the node's own token for the Hub") \
    X(hf_token_variable, STRING, "HF_TOKEN", 1, 100, "Without that file, the environment variable that holds the token")

#define ORIGIN_S3_SETTINGS(X) \
    X(s3_region, STRING, NULL, 0, 63, "The bucket's region; by default that of the environment or the profile, until the store names another") \
    X(s3_addressing, STRING, "auto", 1, 16, "Where the bucket's name goes: path, virtual (in the host's name), or auto, which is virtual at AWS alone") \
    X(s3_profile, STRING, NULL, 0, 256, "Take credentials from this profile of the shared AWS files, and not from the environment") \
    X(s3_anonymous, SWITCH, "no", 0, 0, "Sign no request, whatever credentials there are") \
    X(s3_instance_metadata, SWITCH, "no", 0, 0, "Ask EC2's instance metadata for credentials if there are no others")

/* For an origin of whatever kind: how fast it is read, who may read it, and who may keep it. Given in the same way. */
#define ORIGIN_ACCESS_SETTINGS(X) \
    X(bulk_rate, SIZE, "0", 0, TIB, "Bytes a second that this node fetches for downloads and warming; rows are exempt, and 0 is no limit") \
    X(client_token_file, PATHS, NULL, 0, 16, "File of bearer tokens that admit a client, one on each line") \
    X(client_token_env, STRINGS, NULL, 0, 16, "Name of a variable that holds such tokens") \
    X(client_ca_file, PATHS, NULL, 0, 16, "PEM certificates of an authority whose client certificates admit a client") \
    X(client_name, STRINGS, NULL, 0, 1024, "Admit only certificates with this common name, or this DNS, URI or email name") \
    X(client_s3_key_file, PATHS, NULL, 0, 16, "File of S3 access keys whose signatures admit a client: ID:SECRET on each line, or an AWS credentials file") \
    X(client_s3_key_env, STRINGS, NULL, 0, 16, "Name of a variable that holds such keys") \
    X(pull_secret_file, PATHS, NULL, 0, 16, "File of secrets that admit a CDN, in its Nearshard-Pull-Secret header, and let it cache the replies") \
    X(pull_secret_env, STRINGS, NULL, 0, 16, "Name of a variable that holds such secrets") \
    X(cache_control, STRING, NULL, 0, 1024, "The Cache-Control that clients get, in place of the origin's; the node's own freshness does not change") \
    X(cors_site, STRINGS, NULL, 0, 256, "A web site whose pages may read the origin, as https://HOST, or * for all")
/* clang-format on */

#endif
