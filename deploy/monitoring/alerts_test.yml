# promtool test rules deploy/monitoring/alerts_test.yml
# Each alert is silent at first, and then fires for what is wrong and for nothing beside it.
rule_files: [alerts.yml]
tests:
  - name: "NearshardDown: another job is not ours"
    interval: 1m
    input_series:
      - {series: 'up{job="nearshard",instance="bad"}', values: 0x30}
      - {series: 'up{job="nearshard",instance="good"}', values: 1x30}
      - {series: 'up{instance="bad",job="node"}', values: 0x30}
    alert_rule_test:
      - {alertname: NearshardDown, eval_time: 1m}
      - alertname: NearshardDown
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: critical, job: nearshard, instance: bad}
            exp_annotations:
              summary: "bad does not answer scrapes"
              runbook: docs/operations.md#nearsharddown

  - name: "NearshardNotReady: a start may take minutes"
    interval: 1m
    input_series:
      - {series: 'nearshard_ready{job="nearshard",instance="bad"}', values: 0x30}
      - {series: 'nearshard_ready{job="nearshard",instance="good"}', values: 0x8 1x21}
    alert_rule_test:
      - {alertname: NearshardNotReady, eval_time: 8m}
      - alertname: NearshardNotReady
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: warning, job: nearshard, instance: bad}
            exp_annotations:
              summary: "bad is running but not ready; its /readyz says why"
              runbook: docs/operations.md#nearshardnotready

  - name: "NearshardMemberDown: one alert for the cluster"
    interval: 1m
    input_series:
      - {series: 'nearshard_cluster_members{job="nearshard",instance="a",state="down"}', values: 1x30}
      - {series: 'nearshard_cluster_members{job="nearshard",instance="b",state="down"}', values: 1x30}
      - {series: 'nearshard_cluster_members{job="nearshard",instance="a",state="up"}', values: 2x30}
    alert_rule_test:
      - {alertname: NearshardMemberDown, eval_time: 4m}
      - alertname: NearshardMemberDown
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, job: nearshard}
            exp_annotations:
              summary: "A node of nearshard cannot reach 1 of its members"
              runbook: docs/operations.md#nearshardmemberdown

  - name: "NearshardOriginConflict: a rolling change passes"
    interval: 1m
    input_series:
      - {series: 'nearshard_cluster_origin_conflicts{job="nearshard",instance="bad"}', values: 2x30}
      - {series: 'nearshard_cluster_origin_conflicts{job="nearshard",instance="good"}', values: 2x5 0x24}
    alert_rule_test:
      - {alertname: NearshardOriginConflict, eval_time: 9m}
      - alertname: NearshardOriginConflict
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: warning, job: nearshard, instance: bad}
            exp_annotations:
              summary: "bad and its peers disagree about an origin"
              runbook: docs/operations.md#nearshardoriginconflict

  - name: "NearshardReloadFailed: until one succeeds"
    interval: 1m
    input_series:
      - {series: 'nearshard_reload_failed{job="nearshard",instance="bad"}', values: 1x30}
      - {series: 'nearshard_reload_failed{job="nearshard",instance="good"}', values: 1x2 0x27}
    alert_rule_test:
      - {alertname: NearshardReloadFailed, eval_time: 4m}
      - alertname: NearshardReloadFailed
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, job: nearshard, instance: bad}
            exp_annotations:
              summary: "bad refused new settings and runs on the old ones"
              runbook: docs/operations.md#nearshardreloadfailed

  - name: "NearshardFileDescriptors: other programs have the same series"
    interval: 1m
    input_series:
      - {series: 'process_open_fds{job="nearshard",instance="bad"}', values: 90x30}
      - {series: 'process_max_fds{job="nearshard",instance="bad"}', values: 100x30}
      - {series: 'process_open_fds{job="nearshard",instance="good"}', values: 70x30}
      - {series: 'process_max_fds{job="nearshard",instance="good"}', values: 100x30}
      - {series: 'process_open_fds{job="nearshard",instance="stranger"}', values: 90x30}
      - {series: 'process_max_fds{job="nearshard",instance="stranger"}', values: 100x30}
      - {series: 'nearshard_build_info{job="nearshard",instance="bad"}', values: 1x30}
      - {series: 'nearshard_build_info{job="nearshard",instance="good"}', values: 1x30}
    alert_rule_test:
      - {alertname: NearshardFileDescriptors, eval_time: 4m}
      - alertname: NearshardFileDescriptors
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, job: nearshard, instance: bad}
            exp_annotations:
              summary: "bad uses 90% of its file descriptors"
              runbook: docs/operations.md#nearshardfiledescriptors

  - name: "NearshardErrorRate: probes do not dilute it"
    interval: 1m
    input_series:
      - {series: 'nearshard_read_failures_total{job="nearshard",instance="bad"}', values: 0+5x30}
      - {series: 'nearshard_request_duration_seconds_count{job="nearshard",instance="bad",route="rows"}', values: 0+100x30}
      - {series: 'nearshard_request_duration_seconds_count{job="nearshard",instance="bad",route="admin"}', values: 0+9000x30}
      - {series: 'nearshard_read_failures_total{job="nearshard",instance="good"}', values: 0+1x30}
      - {series: 'nearshard_request_duration_seconds_count{job="nearshard",instance="good",route="object"}', values: 0+100x30}
    alert_rule_test:
      - {alertname: NearshardErrorRate, eval_time: 9m}
      - alertname: NearshardErrorRate
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: critical, job: nearshard, instance: bad}
            exp_annotations:
              summary: "bad fails 5% of reads"
              runbook: docs/operations.md#nearsharderrorrate

  - name: "NearshardSlowHits: not for misses, nor for a few reads"
    interval: 1m
    input_series:
      - {series: 'nearshard_request_first_byte_seconds_bucket{job="nearshard",instance="bad",tier="disk",le="0.15"}', values: 0+0x30}
      - {series: 'nearshard_request_first_byte_seconds_bucket{job="nearshard",instance="bad",tier="disk",le="0.25"}', values: 0+100x30}
      - {series: 'nearshard_request_first_byte_seconds_bucket{job="nearshard",instance="bad",tier="disk",le="+Inf"}', values: 0+100x30}
      - {series: 'nearshard_reads_total{job="nearshard",instance="bad",tier="disk"}', values: 0+100x30}
      - {series: 'nearshard_request_first_byte_seconds_bucket{job="nearshard",instance="bad",tier="origin",le="0.15"}', values: 0+0x30}
      - {series: 'nearshard_request_first_byte_seconds_bucket{job="nearshard",instance="bad",tier="origin",le="0.25"}', values: 0+100x30}
      - {series: 'nearshard_request_first_byte_seconds_bucket{job="nearshard",instance="bad",tier="origin",le="+Inf"}', values: 0+100x30}
      - {series: 'nearshard_reads_total{job="nearshard",instance="bad",tier="origin"}', values: 0+100x30}
      - {series: 'nearshard_request_first_byte_seconds_bucket{job="nearshard",instance="idle",tier="disk",le="0.15"}', values: 0+0x30}
      - {series: 'nearshard_request_first_byte_seconds_bucket{job="nearshard",instance="idle",tier="disk",le="0.25"}', values: 0+1x30}
      - {series: 'nearshard_request_first_byte_seconds_bucket{job="nearshard",instance="idle",tier="disk",le="+Inf"}', values: 0+1x30}
      - {series: 'nearshard_reads_total{job="nearshard",instance="idle",tier="disk"}', values: 0+1x30}
      - {series: 'nearshard_request_first_byte_seconds_bucket{job="nearshard",instance="good",tier="ram",le="0.06"}', values: 0+999x30}
      - {series: 'nearshard_request_first_byte_seconds_bucket{job="nearshard",instance="good",tier="ram",le="0.25"}', values: 0+1000x30}
      - {series: 'nearshard_request_first_byte_seconds_bucket{job="nearshard",instance="good",tier="ram",le="+Inf"}', values: 0+1000x30}
      - {series: 'nearshard_reads_total{job="nearshard",instance="good",tier="ram"}', values: 0+1000x30}
    alert_rule_test:
      - {alertname: NearshardSlowHits, eval_time: 14m}
      - alertname: NearshardSlowHits
        eval_time: 25m
        exp_alerts:
          - exp_labels: {severity: warning, job: nearshard, instance: bad, tier: disk}
            exp_annotations:
              summary: "bad takes 249ms to begin replies from disk, at p99"
              runbook: docs/operations.md#nearshardslowhits

  - name: "NearshardOverloaded: at either limit, and not for one burst"
    interval: 1m
    input_series:
      - {series: 'nearshard_overloads_total{job="nearshard",instance="bad"}', values: 0+1x30}
      - {series: 'nearshard_connections_refused_total{job="nearshard",instance="bad"}', values: 0x30}
      - {series: 'nearshard_overloads_total{job="nearshard",instance="full"}', values: 0x30}
      - {series: 'nearshard_connections_refused_total{job="nearshard",instance="full"}', values: 0+1x30}
      - {series: 'nearshard_overloads_total{job="nearshard",instance="good"}', values: 0x9 500x20}
      - {series: 'nearshard_connections_refused_total{job="nearshard",instance="good"}', values: 0x30}
    alert_rule_test:
      - {alertname: NearshardOverloaded, eval_time: 9m}
      - alertname: NearshardOverloaded
        eval_time: 13m
        exp_alerts:
          - exp_labels: {severity: warning, job: nearshard, instance: bad}
            exp_annotations:
              summary: "bad refuses work at max_queued_reads or max_connections"
              runbook: docs/operations.md#nearshardoverloaded
          - exp_labels: {severity: warning, job: nearshard, instance: full}
            exp_annotations:
              summary: "full refuses work at max_queued_reads or max_connections"
              runbook: docs/operations.md#nearshardoverloaded

  - name: "NearshardOriginErrors: a busy origin does not hide a failing one"
    interval: 1m
    input_series:
      - {series: 'nearshard_per_origin_errors_total{job="nearshard",instance="bad",origin="m"}', values: 0+5x30}
      - {series: 'nearshard_per_origin_requests_total{job="nearshard",instance="bad",origin="m"}', values: 0+10x30}
      - {series: 'nearshard_per_origin_errors_total{job="nearshard",instance="bad",origin="busy"}', values: 0+5x30}
      - {series: 'nearshard_per_origin_requests_total{job="nearshard",instance="bad",origin="busy"}', values: 0+1000x30}
    alert_rule_test:
      - {alertname: NearshardOriginErrors, eval_time: 9m}
      - alertname: NearshardOriginErrors
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, job: nearshard, origin: m}
            exp_annotations:
              summary: "Origin m fails 50% of requests"
              runbook: docs/operations.md#nearshardoriginerrors

  - name: "NearshardOriginSlow: by origin"
    interval: 1m
    input_series:
      - {series: 'nearshard_per_origin_first_byte_seconds_bucket{job="nearshard",instance="bad",origin="m",le="4"}', values: 0+0x30}
      - {series: 'nearshard_per_origin_first_byte_seconds_bucket{job="nearshard",instance="bad",origin="m",le="6"}', values: 0+10x30}
      - {series: 'nearshard_per_origin_first_byte_seconds_bucket{job="nearshard",instance="bad",origin="m",le="+Inf"}', values: 0+10x30}
      - {series: 'nearshard_per_origin_first_byte_seconds_bucket{job="nearshard",instance="bad",origin="fine",le="1"}', values: 0+99x30}
      - {series: 'nearshard_per_origin_first_byte_seconds_bucket{job="nearshard",instance="bad",origin="fine",le="6"}', values: 0+100x30}
      - {series: 'nearshard_per_origin_first_byte_seconds_bucket{job="nearshard",instance="bad",origin="fine",le="+Inf"}', values: 0+100x30}
    alert_rule_test:
      - {alertname: NearshardOriginSlow, eval_time: 14m}
      - alertname: NearshardOriginSlow
        eval_time: 25m
        exp_alerts:
          - exp_labels: {severity: warning, job: nearshard, origin: m}
            exp_annotations:
              summary: "Origin m takes 5.9s to answer, at p95"
              runbook: docs/operations.md#nearshardoriginslow

  - name: "NearshardPeerErrors: of reads and questions together"
    interval: 1m
    input_series:
      - {series: 'nearshard_peer_errors_total{job="nearshard",instance="bad"}', values: 0+2x30}
      - {series: 'nearshard_peer_requests_total{job="nearshard",instance="bad"}', values: 0+10x30}
      - {series: 'nearshard_peer_questions_total{job="nearshard",instance="bad"}', values: 0+10x30}
      - {series: 'nearshard_peer_errors_total{job="nearshard",instance="good"}', values: 0+2x30}
      - {series: 'nearshard_peer_requests_total{job="nearshard",instance="good"}', values: 0+10x30}
      - {series: 'nearshard_peer_questions_total{job="nearshard",instance="good"}', values: 0+990x30}
    alert_rule_test:
      - {alertname: NearshardPeerErrors, eval_time: 9m}
      - alertname: NearshardPeerErrors
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, job: nearshard, instance: bad}
            exp_annotations:
              summary: "10% of calls from bad to its peers fail"
              runbook: docs/operations.md#nearshardpeererrors

  - name: "NearshardPacketLoss: not on a nearly idle link"
    interval: 1m
    input_series:
      - {series: 'nearshard_tcp_retransmitted_segments_total{job="nearshard",instance="bad",remote="peer"}', values: 0+3000x30}
      - {series: 'nearshard_tcp_sent_segments_total{job="nearshard",instance="bad",remote="peer"}', values: 0+60000x30}
      - {series: 'nearshard_tcp_retransmitted_segments_total{job="nearshard",instance="bad",remote="origin"}', values: 0+5x30}
      - {series: 'nearshard_tcp_sent_segments_total{job="nearshard",instance="bad",remote="origin"}', values: 0+10x30}
      - {series: 'nearshard_tcp_retransmitted_segments_total{job="nearshard",instance="bad",remote="client"}', values: 0+60x30}
      - {series: 'nearshard_tcp_sent_segments_total{job="nearshard",instance="bad",remote="client"}', values: 0+60000x30}
    alert_rule_test:
      - {alertname: NearshardPacketLoss, eval_time: 14m}
      - alertname: NearshardPacketLoss
        eval_time: 25m
        exp_alerts:
          - exp_labels: {severity: warning, job: nearshard, instance: bad, remote: peer}
            exp_annotations:
              summary: "bad resends 5% of its segments to peers"
              runbook: docs/operations.md#nearshardpacketloss

  - name: "NearshardDiskFailed: a full one is in service"
    interval: 1m
    input_series:
      - {series: 'nearshard_per_disk_state{job="nearshard",instance="bad",path="/a",state="hung"}', values: 1x30}
      - {series: 'nearshard_per_disk_state{job="nearshard",instance="bad",path="/b",state="failed"}', values: 0x30}
      - {series: 'nearshard_per_disk_state{job="nearshard",instance="bad",path="/b",state="full"}', values: 1x30}
    alert_rule_test:
      - {alertname: NearshardDiskFailed, eval_time: 1m}
      - alertname: NearshardDiskFailed
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: critical, job: nearshard, instance: bad, path: /a, state: hung}
            exp_annotations:
              summary: "Disk /a of bad is out of service: hung"
              runbook: docs/operations.md#nearsharddiskfailed

  - name: "NearshardDiskWriteBudget: 0 means that there is none"
    interval: 1m
    input_series:
      - {series: 'nearshard_per_disk_written_today_bytes{job="nearshard",instance="bad",path="/a"}', values: 95x30}
      - {series: 'nearshard_per_disk_daily_budget_bytes{job="nearshard",instance="bad",path="/a"}', values: 100x30}
      - {series: 'nearshard_per_disk_written_today_bytes{job="nearshard",instance="bad",path="/b"}', values: 95x30}
      - {series: 'nearshard_per_disk_daily_budget_bytes{job="nearshard",instance="bad",path="/b"}', values: 0x30}
      - {series: 'nearshard_per_disk_written_today_bytes{job="nearshard",instance="bad",path="/c"}', values: 95x30}
      - {series: 'nearshard_per_disk_daily_budget_bytes{job="nearshard",instance="bad",path="/c"}', values: 200x30}
    alert_rule_test:
      - {alertname: NearshardDiskWriteBudget, eval_time: 4m}
      - alertname: NearshardDiskWriteBudget
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, job: nearshard, instance: bad, path: /a}
            exp_annotations:
              summary: "Disk /a of bad has used 95% of today's write budget"
              runbook: docs/operations.md#nearsharddiskwritebudget

  - name: "NearshardChecksumFailures: one is enough"
    interval: 1m
    input_series:
      - {series: 'nearshard_checksum_failures_total{job="nearshard",instance="bad",source="disk"}', values: 0x5 1x24}
      - {series: 'nearshard_checksum_failures_total{job="nearshard",instance="bad",source="peer"}', values: 7x30}
    alert_rule_test:
      - {alertname: NearshardChecksumFailures, eval_time: 5m}
      - alertname: NearshardChecksumFailures
        eval_time: 7m
        exp_alerts:
          - exp_labels: {severity: warning, job: nearshard, instance: bad, source: disk}
            exp_annotations:
              summary: "bad discarded damaged bytes from a disk in the last hour"
              runbook: docs/operations.md#nearshardchecksumfailures

  - name: "NearshardReleaseIncomplete: a node that is gone or lacks its share, and not a first warm-up"
    interval: 1m
    input_series:
      - {series: 'nearshard_release_served{job="nearshard",instance="a",release="whole"}', values: 1x30}
      - {series: 'nearshard_release_size_bytes{job="nearshard",instance="a",release="whole"}', values: 100x30}
      - {series: 'nearshard_release_copies{job="nearshard",instance="a",release="whole"}', values: 1x30}
      - {series: 'nearshard_release_share_bytes{job="nearshard",instance="a",release="whole"}', values: 50x30}
      - {series: 'nearshard_release_verified_bytes{job="nearshard",instance="a",release="whole"}', values: 50x30}
      - {series: 'nearshard_release_served{job="nearshard",instance="b",release="whole"}', values: 1x30}
      - {series: 'nearshard_release_size_bytes{job="nearshard",instance="b",release="whole"}', values: 100x30}
      - {series: 'nearshard_release_copies{job="nearshard",instance="b",release="whole"}', values: 1x30}
      - {series: 'nearshard_release_share_bytes{job="nearshard",instance="b",release="whole"}', values: 50x30}
      - {series: 'nearshard_release_verified_bytes{job="nearshard",instance="b",release="whole"}', values: 50x30}
      - {series: 'nearshard_release_served{job="nearshard",instance="a",release="lost"}', values: 1x30}
      - {series: 'nearshard_release_size_bytes{job="nearshard",instance="a",release="lost"}', values: 100x30}
      - {series: 'nearshard_release_copies{job="nearshard",instance="a",release="lost"}', values: 1x30}
      - {series: 'nearshard_release_share_bytes{job="nearshard",instance="a",release="lost"}', values: 50x30}
      - {series: 'nearshard_release_verified_bytes{job="nearshard",instance="a",release="lost"}', values: 50x30}
      - {series: 'nearshard_release_served{job="nearshard",instance="a",release="alone"}', values: 1x30}
      - {series: 'nearshard_release_size_bytes{job="nearshard",instance="a",release="alone"}', values: 100x30}
      - {series: 'nearshard_release_copies{job="nearshard",instance="a",release="alone"}', values: 1x30}
      - {series: 'nearshard_release_share_bytes{job="nearshard",instance="a",release="alone"}', values: 100x30}
      - {series: 'nearshard_release_verified_bytes{job="nearshard",instance="a",release="alone"}', values: 100x30}
      - {series: 'nearshard_release_served{job="nearshard",instance="b",release="alone"}', values: 1x30}
      - {series: 'nearshard_release_size_bytes{job="nearshard",instance="b",release="alone"}', values: 100x30}
      - {series: 'nearshard_release_copies{job="nearshard",instance="b",release="alone"}', values: 1x30}
      - {series: 'nearshard_release_share_bytes{job="nearshard",instance="b",release="alone"}', values: 100x30}
      - {series: 'nearshard_release_verified_bytes{job="nearshard",instance="b",release="alone"}', values: 50x30}
      - {series: 'nearshard_release_served{job="nearshard",instance="a",release="warming"}', values: 0x30}
      - {series: 'nearshard_release_size_bytes{job="nearshard",instance="a",release="warming"}', values: 100x30}
      - {series: 'nearshard_release_copies{job="nearshard",instance="a",release="warming"}', values: 1x30}
      - {series: 'nearshard_release_share_bytes{job="nearshard",instance="a",release="warming"}', values: 100x30}
      - {series: 'nearshard_release_verified_bytes{job="nearshard",instance="a",release="warming"}', values: 10x30}
    alert_rule_test:
      - {alertname: NearshardReleaseIncomplete, eval_time: 14m}
      - alertname: NearshardReleaseIncomplete
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: critical, job: nearshard, release: lost}
            exp_annotations:
              summary: "Only 50% of the copies of release lost are verified"
              runbook: docs/operations.md#nearshardreleaseincomplete
          - exp_labels: {severity: critical, job: nearshard, release: alone}
            exp_annotations:
              summary: "Only 75% of the copies of release alone are verified"
              runbook: docs/operations.md#nearshardreleaseincomplete
