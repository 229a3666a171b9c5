# Alerts on the scheduler itself. A job's own failures are better left to Tickwheel's incidents.
groups:
  - name: tickwheel
    rules:
      - alert: TickwheelDown
        expr: absent(tickwheel_ready == 1)
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: No node is up with a working database, so nothing fires and no incident is sent.
      - alert: TickwheelNodeDown
        expr: up{job="tickwheel"} == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is down or cannot reach the database."
      - alert: TickwheelRunsLate
        expr: histogram_quantile(0.99, sum by (le) (rate(tickwheel_lateness_seconds_bucket[5m]))) > 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: More than one run in a hundred starts over a second late.
      - alert: TickwheelRunsMissedOrLost
        expr: sum by (app, state) (increase(tickwheel_runs_total{state=~"missed|lost"}[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "Runs of {{ $labels.app }} were {{ $labels.state }}."
      - alert: TickwheelBacklog
        expr: sum by (app, reason) (tickwheel_backlog_runs) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Runs of {{ $labels.app }} keep waiting to start: {{ $labels.reason }}."
      - alert: TickwheelDatabaseSlow
        expr: rate(tickwheel_commit_seconds_sum[5m]) / rate(tickwheel_commit_seconds_count[5m]) > 0.25
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Commits of {{ $labels.instance }} take {{ $value | humanizeDuration }} on average."
