# Each rule is summed over workers, so that a partition that moves does not restart its clock and
# one cause raises one alert. None depends on the name of the scrape job.
groups:
  - name: streamer
    rules:
      - alert: StreamerDown
        # Every worker has this series, and it ends with the first scrape that fails.
        expr: (count(streamer_ready) or vector(0)) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No streamer worker is running, so nothing is being watched.

      - alert: StreamerNotReady
        expr: min by (job) (streamer_ready) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: A worker cannot judge records or deliver alerts. Its /readyz says why.

      - alert: StreamerLagging
        # More than a minute's work is waiting, or anything at all while nothing moves.
        expr: >
          sum by (topic) (streamer_lag_messages)
          > 60 * sum by (topic) (rate(streamer_records_total[5m]))
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Alerts for {{ $labels.topic }} are late. Add workers or partitions.

      - alert: StreamerWarmupEndless
        expr: min by (topic) (streamer_warmup_progress_ratio) < 1
        for: 6h
        labels: {severity: warning}
        annotations:
          summary: >-
            A partition of {{ $labels.topic }} is still warming up and scores nothing.
            Lower --warmup or start from a --model.

      - alert: StreamerRejectingMessages
        expr: >
          sum by (topic) (rate(streamer_records_total{outcome="rejected"}[5m]))
          > 0.01 * sum by (topic) (rate(streamer_records_total[5m]))
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Over 1% of {{ $labels.topic }} is unreadable. The dead-letter topic says why.

      - alert: StreamerSnapshotStale
        # A quiet partition has nothing new to save, however old its snapshot is.
        # One with a large state and few new messages saves every half hour.
        expr: max by (topic) (streamer_snapshot_age_seconds * sgn(streamer_unsaved_messages)) > 2100
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The state of {{ $labels.topic }} is not being saved, so a restart will be slow.

      - alert: StreamerReceiverDown
        expr: sum by (receiver) (rate(streamer_notifications_total{outcome="failed"}[2m])) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Pages do not reach {{ $labels.receiver }}. They wait until it answers.
