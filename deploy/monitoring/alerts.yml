# Prometheus's rules for nearshard. Scrape each cluster as a job of its own, with "nearshard" in its
# name. docs/operations.md has a runbook for each alert, under the alert's name.
groups:
  - name: nearshard-nodes
    rules:
      - alert: NearshardDown
        expr: up{job=~".*nearshard.*"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} does not answer scrapes"
          runbook: docs/operations.md#nearsharddown

      - alert: NearshardNotReady
        expr: nearshard_ready == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is running but not ready; its /readyz says why"
          runbook: docs/operations.md#nearshardnotready

      - alert: NearshardMemberDown
        expr: max by (job) (nearshard_cluster_members{state="down"}) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "A node of {{ $labels.job }} cannot reach {{ $value }} of its members"
          runbook: docs/operations.md#nearshardmemberdown

      - alert: NearshardOriginConflict
        expr: nearshard_cluster_origin_conflicts > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} and its peers disagree about an origin"
          runbook: docs/operations.md#nearshardoriginconflict

      - alert: NearshardReloadFailed
        expr: nearshard_reload_failed == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} refused new settings and runs on the old ones"
          runbook: docs/operations.md#nearshardreloadfailed

      - alert: NearshardFileDescriptors
        expr: |
          process_open_fds / process_max_fds > 0.8
          and on (job, instance) nearshard_build_info
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} uses {{ $value | humanizePercentage }} of its file descriptors"
          runbook: docs/operations.md#nearshardfiledescriptors

  - name: nearshard-requests
    rules:
      - alert: NearshardErrorRate
        expr: |
          sum by (job, instance) (rate(nearshard_read_failures_total[5m]))
            / sum by (job, instance) (rate(nearshard_request_duration_seconds_count{route=~"object|rows|tensors"}[5m]))
            > 0.02
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} fails {{ $value | humanizePercentage }} of reads"
          runbook: docs/operations.md#nearsharderrorrate

      - alert: NearshardSlowHits
        expr: |
          histogram_quantile(0.99, sum by (job, instance, tier, le) (
            rate(nearshard_request_first_byte_seconds_bucket{tier=~"ram|disk"}[5m]))) > 0.1
          and sum by (job, instance, tier) (rate(nearshard_reads_total[5m])) > 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} takes {{ $value | humanizeDuration }} to begin replies from {{ $labels.tier }}, at p99"
          runbook: docs/operations.md#nearshardslowhits

      - alert: NearshardOverloaded
        expr: rate(nearshard_overloads_total[5m]) + rate(nearshard_connections_refused_total[5m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} refuses work at max_queued_reads or max_connections"
          runbook: docs/operations.md#nearshardoverloaded

  - name: nearshard-upstream
    rules:
      - alert: NearshardOriginErrors
        expr: |
          sum by (job, origin) (rate(nearshard_per_origin_errors_total[5m]))
            / sum by (job, origin) (rate(nearshard_per_origin_requests_total[5m])) > 0.05
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Origin {{ $labels.origin }} fails {{ $value | humanizePercentage }} of requests"
          runbook: docs/operations.md#nearshardoriginerrors

      - alert: NearshardOriginSlow
        expr: |
          histogram_quantile(0.95, sum by (job, origin, le) (
            rate(nearshard_per_origin_first_byte_seconds_bucket[5m]))) > 2.5
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Origin {{ $labels.origin }} takes {{ $value | humanizeDuration }} to answer, at p95"
          runbook: docs/operations.md#nearshardoriginslow

      - alert: NearshardPeerErrors
        expr: |
          rate(nearshard_peer_errors_total[5m])
            / (rate(nearshard_peer_requests_total[5m]) + rate(nearshard_peer_questions_total[5m]))
            > 0.05
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of calls from {{ $labels.instance }} to its peers fail"
          runbook: docs/operations.md#nearshardpeererrors

      # A nearly idle connection's few probes would make a large share.
      - alert: NearshardPacketLoss
        expr: |
          rate(nearshard_tcp_retransmitted_segments_total[5m])
            / (rate(nearshard_tcp_sent_segments_total[5m]) > 100) > 0.02
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} resends {{ $value | humanizePercentage }} of its segments to {{ $labels.remote }}s"
          runbook: docs/operations.md#nearshardpacketloss

  - name: nearshard-storage
    rules:
      - alert: NearshardDiskFailed
        expr: nearshard_per_disk_state{state=~"failed|hung"} == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "Disk {{ $labels.path }} of {{ $labels.instance }} is out of service: {{ $labels.state }}"
          runbook: docs/operations.md#nearsharddiskfailed

      - alert: NearshardDiskWriteBudget
        expr: nearshard_per_disk_written_today_bytes / (nearshard_per_disk_daily_budget_bytes > 0) > 0.9
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Disk {{ $labels.path }} of {{ $labels.instance }} has used {{ $value | humanizePercentage }} of today's write budget"
          runbook: docs/operations.md#nearsharddiskwritebudget

      - alert: NearshardChecksumFailures
        expr: increase(nearshard_checksum_failures_total[1h]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} discarded damaged bytes from a {{ $labels.source }} in the last hour"
          runbook: docs/operations.md#nearshardchecksumfailures

      # The first comparison finds a node that is gone, and the second one that lacks its share.
      - alert: NearshardReleaseIncomplete
        expr: |
          (
            sum by (job, release) (nearshard_release_verified_bytes)
              / max by (job, release) (nearshard_release_size_bytes * nearshard_release_copies) < 1
            or sum by (job, release) (nearshard_release_verified_bytes)
              / sum by (job, release) (nearshard_release_share_bytes) < 1
          )
          and max by (job, release) (nearshard_release_served) == 1
        for: 15m
        labels: {severity: critical}
        annotations:
          summary: "Only {{ $value | humanizePercentage }} of the copies of release {{ $labels.release }} are verified"
          runbook: docs/operations.md#nearshardreleaseincomplete
