/* Every metric: identifier, type, name after "nearshard_", labels, help.
 * Rows of one name stand together, and only the first has the help. Names are a promise to
 * dashboards: add, but do not rename. */
#ifndef BASE_METRICS_TABLE_H
#define BASE_METRICS_TABLE_H

/* clang-format off */
#define METRICS(X) \
    X(WORKERS, gauge, "workers", "", "Event loops that serve clients") \
    X(WORKER_CPU_NS, counter, "worker_cpu_seconds_total", "", "Processor time that they have used") \
    X(CONNECTIONS, gauge, "connections", "", "Open client connections") \
    X(CONNECTIONS_ACCEPTED, counter, "connections_accepted_total", "", "Client connections accepted") \
    X(CONNECTIONS_REFUSED, counter, "connections_refused_total", "", "Connections refused at a limit") \
    X(CONNECTION_TIMEOUTS, counter, "connection_timeouts_total", "", "Clients cut off for sending or reading too slowly") \
    X(PROTOCOL_ERRORS, counter, "protocol_errors_total", "", "Malformed HTTP or failed TLS handshakes") \
    X(REQUESTS_HTTP1, counter, "requests_total", "protocol=\"http1\"", "Requests received") \
    X(REQUESTS_HTTP2, counter, "requests_total", "protocol=\"http2\"", "") \
    X(REPLIES_2XX, counter, "replies_total", "status=\"2xx\"", "Replies begun") \
    X(REPLIES_3XX, counter, "replies_total", "status=\"3xx\"", "") \
    X(REPLIES_4XX, counter, "replies_total", "status=\"4xx\"", "") \
    X(REPLIES_5XX, counter, "replies_total", "status=\"5xx\"", "") \
    X(DENIALS_DATA, counter, "denials_total", "listener=\"data\"", "Requests refused for their token, certificate, Host or Origin") \
    X(DENIALS_ADMIN, counter, "denials_total", "listener=\"admin\"", "") \
    X(REPLIES_ABORTED, counter, "replies_aborted_total", "", "Replies cut short because the rest could not be read") \
    X(SENT_BYTES, counter, "sent_bytes_total", "", "Body bytes handed to clients") \
    X(CLIENT_WAIT_NS, counter, "client_wait_seconds_total", "", "Time that connections had more to send than their client took, sampled four times a second") \
    X(LOG_DROPPED, counter, "log_dropped_total", "", "Log and access log lines dropped under load") \
    X(LOOKUPS_FRESH, counter, "lookups_total", "result=\"fresh\"", "Object names resolved to a version") \
    X(LOOKUPS_STALE, counter, "lookups_total", "result=\"stale\"", "") \
    X(LOOKUPS_REVALIDATED, counter, "lookups_total", "result=\"revalidated\"", "") \
    X(LOOKUPS_FETCHED, counter, "lookups_total", "result=\"fetched\"", "") \
    X(LOOKUPS_FAILED, counter, "lookups_total", "result=\"failed\"", "") \
    X(READS_RAM, counter, "reads_total", "tier=\"ram\"", "Requests for objects, rows and tensors, by the farthest tier that their first byte waited for") \
    X(READS_DISK, counter, "reads_total", "tier=\"disk\"", "") \
    X(READS_PEER, counter, "reads_total", "tier=\"peer\"", "") \
    X(READS_ORIGIN, counter, "reads_total", "tier=\"origin\"", "") \
    X(READ_FAILURES, counter, "read_failures_total", "", "Requests for objects, rows and tensors that got a 5xx or were cut short") \
    X(READ_BYTES_RAM, counter, "read_bytes_total", "tier=\"ram\"", "Bytes read, by where they were found") \
    X(READ_BYTES_DISK, counter, "read_bytes_total", "tier=\"disk\"", "") \
    X(READ_BYTES_PEER, counter, "read_bytes_total", "tier=\"peer\"", "") \
    X(READ_BYTES_ORIGIN, counter, "read_bytes_total", "tier=\"origin\"", "") \
    X(ROW_HITS, counter, "rows_total", "result=\"hit\"", "Rows read, by whether the row cache had them") \
    X(ROW_MISSES, counter, "rows_total", "result=\"miss\"", "") \
    X(KEYS_FOUND, counter, "keys_total", "result=\"found\"", "Keys looked up, by whether the table had them") \
    X(KEYS_MISSING, counter, "keys_total", "result=\"missing\"", "") \
    X(HOT_ROWS_RESTORED, counter, "hot_rows_loaded_total", "cause=\"restart\"", "Rows loaded because they were hot before a restart, or in the version before a switch") \
    X(HOT_ROWS_CARRIED, counter, "hot_rows_loaded_total", "cause=\"switch\"", "") \
    X(HOT_ROWS_RESTORING, gauge, "hot_rows_restoring", "", "1 from a start until the saved hot rows are loaded") \
    X(HOT_ROWS_SAVED, gauge, "hot_rows_saved", "", "Hot rows at the last saving") \
    X(HOT_ROWS_FAILURES, counter, "hot_rows_failures_total", "", "Savings and loadings of hot rows that failed or ran out of time") \
    X(HEADERS_PARSED, counter, "tensor_headers_total", "result=\"parsed\"", "Headers of tensor files read, once per version") \
    X(HEADERS_DAMAGED, counter, "tensor_headers_total", "result=\"damaged\"", "") \
    X(RAM_LIMIT, gauge, "ram_limit_bytes", "", "Size of the RAM tier") \
    X(RAM_BLOCKS, gauge, "ram_bytes", "use=\"blocks\"", "RAM tier in use") \
    X(RAM_SMALL, gauge, "ram_bytes", "use=\"small\"", "") \
    X(RAM_ROWS, gauge, "ram_bytes", "use=\"rows\"", "") \
    X(RAM_METADATA, gauge, "ram_bytes", "use=\"metadata\"", "") \
    X(RAM_REPLIES, gauge, "ram_bytes", "use=\"replies\"", "") \
    X(DISK_LIMIT, gauge, "disk_limit_bytes", "", "Size of the disk tier") \
    X(DISK_BYTES, gauge, "disk_bytes", "", "Disk tier in use") \
    X(DISK_PINNED_BYTES, gauge, "disk_pinned_bytes", "", "Disk tier set aside for releases and warm-ups, stored yet or not") \
    X(PLAN_BYTES_MISSING, gauge, "plan_bytes", "state=\"missing\"", "This node's share of releases and warm-ups") \
    X(PLAN_BYTES_VERIFIED, gauge, "plan_bytes", "state=\"verified\"", "") \
    X(PLAN_BYTES_HANDING_OVER, gauge, "plan_bytes", "state=\"handing_over\"", "") \
    X(DISK_SCANS, gauge, "disk_scans", "", "Disks whose start-up scan is still running") \
    X(DISK_WRITES_PENDING, gauge, "disk_writes_pending", "", "Writes waiting for a disk") \
    X(DISK_WRITTEN_BYTES, counter, "disk_written_bytes_total", "", "Object bytes written to disk") \
    X(DISK_ERRORS, counter, "disk_errors_total", "", "Disk calls that failed") \
    X(DISK_SKIPPED_BYTES, counter, "disk_skipped_bytes_total", "", "Object bytes served without being stored, for lack of room, write budget or a working disk") \
    X(DISK_CALLS_STUCK, gauge, "disk_calls_stuck", "", "Threads left behind in a disk that hangs") \
    X(SCRUBS_PINNED, counter, "disk_scrubs_total", "data=\"pinned\"", "Passes of the scrub that have ended") \
    X(SCRUBS_UNPINNED, counter, "disk_scrubs_total", "data=\"unpinned\"", "") \
    X(CHECKSUM_FAILURES_DISK, counter, "checksum_failures_total", "source=\"disk\"", "Reads discarded as damaged") \
    X(CHECKSUM_FAILURES_PEER, counter, "checksum_failures_total", "source=\"peer\"", "") \
    X(EVICTIONS_RAM, counter, "evictions_total", "tier=\"ram\"", "Entries evicted") \
    X(EVICTIONS_ROWS, counter, "evictions_total", "tier=\"rows\"", "") \
    X(EVICTIONS_DISK, counter, "evictions_total", "tier=\"disk\"", "") \
    X(FILLS, gauge, "fills", "", "Reads from a disk, peer or origin that are queued or running") \
    X(WAITING_DISK, gauge, "waiting", "for=\"disk\"", "Fills and look-ups that are queued or running there; for clients, connections that cannot send faster than the other end takes") \
    X(WAITING_PEER, gauge, "waiting", "for=\"peer\"", "") \
    X(WAITING_ORIGIN, gauge, "waiting", "for=\"origin\"", "") \
    X(WAITING_CLIENT, gauge, "waiting", "for=\"client\"", "") \
    X(FILLS_THROTTLED, gauge, "fills_throttled", "", "Fills that an origin's bulk_rate is holding back") \
    X(QUEUE_DISK_READ, gauge, "queue_depth", "queue=\"disk_read\"", "Work that is waiting for a thread, a connection or room in RAM") \
    X(QUEUE_ORIGIN, gauge, "queue_depth", "queue=\"origin\"", "") \
    X(QUEUE_PEER, gauge, "queue_depth", "queue=\"peer\"", "") \
    X(QUEUE_COMPUTE, gauge, "queue_depth", "queue=\"compute\"", "") \
    X(QUEUE_RAM, gauge, "queue_depth", "queue=\"ram\"", "") \
    X(OVERLOADS, counter, "overloads_total", "", "Reads refused because a queue was at max_queued_reads") \
    X(READERS_YIELDED, counter, "readers_yielded_total", "", "Times that bytes held for a slow client were let go of, to be read again") \
    X(FILLS_CANCELLED, counter, "fills_cancelled_total", "", "Fills stopped because their readers left") \
    X(VERSIONS_REPLACED, counter, "versions_replaced_total", "", "Cached versions that the origin replaced or removed") \
    X(ORIGIN_REQUESTS, counter, "origin_requests_total", "", "Requests sent to origins") \
    X(ORIGIN_BYTES, counter, "origin_bytes_total", "", "Body bytes received from origins") \
    X(ORIGIN_RETRIES, counter, "origin_retries_total", "", "Origin requests repeated after a failure") \
    X(ORIGIN_ERRORS, counter, "origin_errors_total", "", "Origin requests that failed") \
    X(MIRROR_FAILOVERS, counter, "mirror_failovers_total", "", "Times that a mirror was passed over for the next") \
    X(RELOADS_APPLIED, counter, "reloads_total", "result=\"applied\"", "Reloads of the settings") \
    X(RELOADS_REFUSED, counter, "reloads_total", "result=\"refused\"", "") \
    X(RELOAD_FAILED, gauge, "reload_failed", "", "1 if the last reload was refused, so that older settings are in use") \
    X(SETTINGS_AWAITING_RESTART, gauge, "settings_awaiting_restart", "", "Settings that a reload found changed, and that only a restart applies") \
    X(MEMBERS_UP, gauge, "cluster_members", "state=\"up\"", "Members of the cluster, this node included") \
    X(MEMBERS_DOWN, gauge, "cluster_members", "state=\"down\"", "") \
    X(MEMBERSHIP_CHANGES, counter, "cluster_changes_total", "", "Changes of membership that moved blocks") \
    X(DISCOVERY_ERRORS, counter, "cluster_discovery_errors_total", "", "Failed calls to DNS or etcd") \
    X(ORIGIN_CONFLICTS, gauge, "cluster_origin_conflicts", "", "Peers with another origin under one of our names, or that leave open one that we protect") \
    X(PEER_REFUSALS, counter, "peer_refusals_total", "", "Peer messages that did not prove the cluster secret") \
    X(PEER_REQUESTS, counter, "peer_requests_total", "", "Reads and look-ups sent to owners") \
    X(PEER_QUESTIONS, counter, "peer_questions_total", "", "Reads that peers were asked to answer from their cache alone") \
    X(PEER_BYTES, counter, "peer_bytes_total", "", "Object bytes received from peers") \
    X(PEER_ERRORS, counter, "peer_errors_total", "", "Reads, look-ups and questions that got no sound answer from a peer") \
    X(PEER_FAILOVERS, counter, "peer_failovers_total", "", "Times that an owner was passed over") \
    X(PEER_HEDGES, counter, "peer_hedges_total", "", "Slow reads also sent to another owner") \
    X(TCP_SENT_CLIENT, counter, "tcp_sent_segments_total", "remote=\"client\"", "Segments sent on sampled connections") \
    X(TCP_SENT_ORIGIN, counter, "tcp_sent_segments_total", "remote=\"origin\"", "") \
    X(TCP_SENT_PEER, counter, "tcp_sent_segments_total", "remote=\"peer\"", "") \
    X(TCP_RETRANSMITS_CLIENT, counter, "tcp_retransmitted_segments_total", "remote=\"client\"", "Segments sent again on sampled connections") \
    X(TCP_RETRANSMITS_ORIGIN, counter, "tcp_retransmitted_segments_total", "remote=\"origin\"", "") \
    X(TCP_RETRANSMITS_PEER, counter, "tcp_retransmitted_segments_total", "remote=\"peer\"", "") \
    X(TCP_RECEIVED_CLIENT, counter, "tcp_received_segments_total", "remote=\"client\"", "Segments received on sampled connections") \
    X(TCP_RECEIVED_ORIGIN, counter, "tcp_received_segments_total", "remote=\"origin\"", "") \
    X(TCP_RECEIVED_PEER, counter, "tcp_received_segments_total", "remote=\"peer\"", "") \
    X(TCP_OUT_OF_ORDER_CLIENT, counter, "tcp_out_of_order_segments_total", "remote=\"client\"", "Segments that came after a gap on sampled connections, which is how a receiver sees loss") \
    X(TCP_OUT_OF_ORDER_ORIGIN, counter, "tcp_out_of_order_segments_total", "remote=\"origin\"", "") \
    X(TCP_OUT_OF_ORDER_PEER, counter, "tcp_out_of_order_segments_total", "remote=\"peer\"", "")

/* The tiers are in the order of enum tier. */
#define TIMINGS_OF_READS(X, id, name, route) \
    X(id##_NONE, histogram, name, "route=\"" route "\",tier=\"none\"", "") \
    X(id##_RAM, histogram, name, "route=\"" route "\",tier=\"ram\"", "") \
    X(id##_DISK, histogram, name, "route=\"" route "\",tier=\"disk\"", "") \
    X(id##_PEER, histogram, name, "route=\"" route "\",tier=\"peer\"", "") \
    X(id##_ORIGIN, histogram, name, "route=\"" route "\",tier=\"origin\"", "")
#define TIMINGS_OF_REQUESTS(X, id, name, help) \
    X(id##_OTHER, histogram, name, "route=\"other\",tier=\"none\"", help) \
    X(id##_ADMIN, histogram, name, "route=\"admin\",tier=\"none\"", "") \
    X(id##_PEER, histogram, name, "route=\"peer\",tier=\"none\"", "") \
    TIMINGS_OF_READS(X, id##_OBJECT, name, "object") \
    TIMINGS_OF_READS(X, id##_ROWS, name, "rows") \
    TIMINGS_OF_READS(X, id##_TENSORS, name, "tensors")

/* Histograms. The first two rows give, for example, TIMING_FIRST_BYTE_ROWS_DISK. */
#define TIMINGS(X) \
    TIMINGS_OF_REQUESTS(X, FIRST_BYTE, "request_first_byte_seconds", "From reading a request until its reply begins") \
    TIMINGS_OF_REQUESTS(X, DURATION, "request_duration_seconds", "From reading a request until the last byte of its reply is queued") \
    X(ORIGIN_FIRST_BYTE, histogram, "origin_first_byte_seconds", "", "From sending a request to an origin until it answers or times out") \
    X(ORIGIN_DURATION, histogram, "origin_duration_seconds", "", "From sending a request to an origin until its reply ends") \
    X(PEER_FIRST_BYTE, histogram, "peer_first_byte_seconds", "", "From sending a read, look-up or question to a peer until it has something to give or times out") \
    X(PEER_DURATION, histogram, "peer_duration_seconds", "", "From sending one until its reply ends") \
    X(DISK_READ_SMALL, histogram, "disk_read_seconds", "size=\"small\"", "Reading for a request; small is up to 64 KiB, or one batch of rows' pages") \
    X(DISK_READ_LARGE, histogram, "disk_read_seconds", "size=\"large\"", "") \
    X(DISK_WRITE, histogram, "disk_write_seconds", "", "Writing up to a block") \
    X(TCP_RTT_CLIENT, histogram, "tcp_rtt_seconds", "remote=\"client\"", "Smoothed round-trip time of sampled connections, with queues and delayed acknowledgements") \
    X(TCP_RTT_ORIGIN, histogram, "tcp_rtt_seconds", "remote=\"origin\"", "") \
    X(TCP_RTT_PEER, histogram, "tcp_rtt_seconds", "remote=\"peer\"", "") \
    X(TCP_MIN_RTT_CLIENT, histogram, "tcp_min_rtt_seconds", "remote=\"client\"", "Their shortest recent round trip, which is the path alone") \
    X(TCP_MIN_RTT_ORIGIN, histogram, "tcp_min_rtt_seconds", "remote=\"origin\"", "") \
    X(TCP_MIN_RTT_PEER, histogram, "tcp_min_rtt_seconds", "remote=\"peer\"", "")

/* These have a sample for each disk, and are named by their field of struct disk_report. */
#define DISK_STATE_METRIC(X) \
    X(state, gauge, "per_disk_state", "disk,class,path,state", "1 for the state that a disk is in: ok, full, budget_spent, failed or hung")
#define DISK_COUNTS(X) \
    X(size_bytes, gauge, "per_disk_size_bytes", "disk,class,path", "Its size, or less if its file system has no room for that") \
    X(used_bytes, gauge, "per_disk_used_bytes", "disk,class,path", "What it holds") \
    X(pinned_bytes, gauge, "per_disk_pinned_bytes", "disk,class,path", "What is set aside on it for releases and warm-ups") \
    X(written_today_bytes, gauge, "per_disk_written_today_bytes", "disk,class,path", "Written to it since midnight UTC, over restarts") \
    X(daily_budget_bytes, gauge, "per_disk_daily_budget_bytes", "disk,class,path", "Its daily write budget, or 0 for none") \
    X(written_bytes, counter, "per_disk_written_bytes_total", "disk,class,path", "Written to it, with records and moves") \
    X(scrubbed_bytes, counter, "per_disk_scrubbed_bytes_total", "disk,class,path", "Read back from it by the scrub") \
    X(errors, counter, "per_disk_errors_total", "disk,class,path", "Its calls that failed") \
    X(checksum_failures, counter, "per_disk_checksum_failures_total", "disk,class,path", "Its reads that were discarded as damaged") \
    X(outages, counter, "per_disk_outages_total", "disk,class,path", "Times that it was taken out of service") \
    X(segments_received, counter, "per_disk_segments_received_total", "disk,class,path", "Segments moved to it from the other class")

/* A sample for each origin. */
#define ORIGIN_METRICS(X) \
    X(REQUESTS, counter, "per_origin_requests_total", "origin", "Requests sent to it and its mirrors") \
    X(ERRORS, counter, "per_origin_errors_total", "origin", "Those that failed") \
    X(BYTES, counter, "per_origin_bytes_total", "origin", "Body bytes received from it") \
    X(FIRST_BYTE, histogram, "per_origin_first_byte_seconds", "origin", "From sending it a request until it answers or times out")

/* A sample for each release or alias. */
#define RELEASE_METRICS(X) \
    X(SERVED, gauge, "release_served", "release", "1 once it has been complete, if this node has its origins") \
    X(SIZE, gauge, "release_size_bytes", "release", "One copy of it") \
    X(COPIES, gauge, "release_copies", "release", "Copies that the cluster should hold") \
    X(SHARE, gauge, "release_share_bytes", "release", "This node's share of them") \
    X(VERIFIED, gauge, "release_verified_bytes", "release", "What it has stored and verified of that")
#define ALIAS_METRIC(X) \
    X(ALIAS, gauge, "alias_info", "alias,release", "1 for the release that an alias points to")

#define NODE_METRICS(X) \
    X(BUILD, gauge, "build_info", "version", "Always 1") \
    X(READY, gauge, "ready", "", "1 while /readyz says so") \
    X(RELEASES, gauge, "releases", "", "Releases that this node knows of")

/* These have the names that Prometheus's own libraries use, without "nearshard_". */
#define PROCESS_METRICS(X) \
    X(CPU, counter, "process_cpu_seconds_total", "", "Processor time, user and system") \
    X(RESIDENT, gauge, "process_resident_memory_bytes", "", "Resident memory") \
    X(VIRTUAL, gauge, "process_virtual_memory_bytes", "", "Address space") \
    X(OPEN_FDS, gauge, "process_open_fds", "", "Open files and sockets") \
    X(MAX_FDS, gauge, "process_max_fds", "", "The limit on them") \
    X(THREADS, gauge, "process_threads", "", "Threads") \
    X(START, gauge, "process_start_time_seconds", "", "When it started, since 1970")
/* clang-format on */

#endif
