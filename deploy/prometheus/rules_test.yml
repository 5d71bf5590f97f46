# promtool test rules deploy/prometheus/rules_test.yml
# In each test the topic `bad` must alert and `good` must not.
rule_files: [rules.yml]

tests:
  - name: the last worker vanishes from a job that other pods share
    interval: 1m
    input_series:
      - {series: 'streamer_ready{job="kubernetes-pods", instance="a"}', values: 1x10 stale}
      - {series: 'streamer_ready{job="kubernetes-pods", instance="b"}', values: 1 stale}
      - {series: 'up{job="kubernetes-pods", instance="another-program"}', values: 1x20}
    alert_rule_test:
      - {alertname: StreamerDown, eval_time: 10m}
      - alertname: StreamerDown
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: No streamer worker is running, so nothing is being watched.

  - name: a rebalance passes and an outage lasts
    interval: 1m
    input_series:
      - {series: 'streamer_ready{job="streamer", instance="a"}', values: 1 0 0 1x7 0x10}
      - {series: 'streamer_ready{job="streamer", instance="b"}', values: 1x30}
    alert_rule_test:
      - {alertname: StreamerNotReady, eval_time: 7m}
      - alertname: StreamerNotReady
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: critical, job: streamer}
            exp_annotations:
              summary: A worker cannot judge records or deliver alerts. Its /readyz says why.

  - name: lag is measured against the topic's own pace
    interval: 1m
    input_series:
      - {series: 'streamer_lag_messages{topic="good"}', values: 50000x20}
      - {series: 'streamer_records_total{topic="good", outcome="scored"}', values: 0+6000000x20}
      - {series: 'streamer_lag_messages{topic="bad"}', values: 50x20}
      - {series: 'streamer_records_total{topic="bad", outcome="scored"}', values: 7x20}
    alert_rule_test:
      - alertname: StreamerLagging
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, topic: bad}
            exp_annotations:
              summary: Alerts for bad are late. Add workers or partitions.

  - name: a warm-up goes on although its partition moves
    interval: 1m
    input_series:
      - {series: 'streamer_warmup_progress_ratio{topic="good"}', values: 0.5x60 1x400}
      - {series: 'streamer_warmup_progress_ratio{topic="bad", instance="a"}', values: 0.1x200 stale}
      - {series: 'streamer_warmup_progress_ratio{topic="bad", instance="b"}', values: _x200 0.2x200}
    alert_rule_test:
      - alertname: StreamerWarmupEndless
        eval_time: 6h10m
        exp_alerts:
          - exp_labels: {severity: warning, topic: bad}
            exp_annotations:
              summary: >-
                A partition of bad is still warming up and scores nothing.
                Lower --warmup or start from a --model.

  - name: a few unreadable messages are no reason to page
    interval: 1m
    input_series:
      - {series: 'streamer_records_total{topic="good", outcome="scored"}', values: 0+1000x20}
      - {series: 'streamer_records_total{topic="good", outcome="rejected"}', values: 0+1x20}
      - {series: 'streamer_records_total{topic="bad", outcome="scored"}', values: 0+1000x20}
      - {series: 'streamer_records_total{topic="bad", outcome="rejected"}', values: 0+50x20}
    alert_rule_test:
      - alertname: StreamerRejectingMessages
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, topic: bad}
            exp_annotations:
              summary: Over 1% of bad is unreadable. The dead-letter topic says why.

  - name: an old snapshot matters only if there is something to save
    interval: 1m
    input_series:
      - {series: 'streamer_snapshot_age_seconds{topic="good"}', values: 0+60x45}
      - {series: 'streamer_unsaved_messages{topic="good"}', values: 0x45}
      - {series: 'streamer_snapshot_age_seconds{topic="bad"}', values: 0+60x45}
      - {series: 'streamer_unsaved_messages{topic="bad"}', values: 0+9x45}
    alert_rule_test:
      - {alertname: StreamerSnapshotStale, eval_time: 36m, exp_alerts: []}
      - alertname: StreamerSnapshotStale
        eval_time: 45m
        exp_alerts:
          - exp_labels: {severity: warning, topic: bad}
            exp_annotations:
              summary: The state of bad is not being saved, so a restart will be slow.

  - name: a receiver that keeps failing raises an alert, and one that failed once does not
    interval: 1m
    input_series:
      - series: 'streamer_notifications_total{receiver="slack-1", outcome="failed"}'
        values: 0+4x10
      - series: 'streamer_notifications_total{receiver="webhook-1", outcome="failed"}'
        values: 0 0 1x8
    alert_rule_test:
      - alertname: StreamerReceiverDown
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: critical, receiver: slack-1}
            exp_annotations:
              summary: Pages do not reach slack-1. They wait until it answers.
