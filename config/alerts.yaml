# Example alert rules for one cluster, scraped as in prometheus.yaml. Fit the thresholds to your traffic.

groups:
  - name: trift-processes
    rules:
      - alert: TriftDown
        expr: up{job="trift"} == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} does not answer."
      - alert: TriftRestarting
        expr: changes(process_start_time_seconds{job="trift"}[30m]) > 2
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} keeps restarting. The last line of each run's log says why."
      - alert: TriftOpenFilesHigh
        expr: process_open_fds{job="trift"} / process_max_fds > 0.8
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is near its limit on open files."
  - name: trift-brokers
    rules:
      - alert: TriftPartitionsLeaderless
        expr: max(trift_broker_leaderless_partitions) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "Some broker finds no leader for {{ $value }} partitions. See `trift cluster status`."
      - alert: TriftPartitionsUnderReplicated
        expr: max(trift_broker_under_replicated_partitions) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} partitions lack a replica. Stop no other broker."
      - alert: TriftBrokerOutOfTouch
        expr: trift_broker_nodes - trift_broker_live_nodes > 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} does not hear from {{ $value }} of the brokers."
      - alert: TriftBrokerNotReady
        expr: trift_broker_ready == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is not ready. Its /readyz says why."
      - alert: TriftDiskNearlyFull
        expr: >-
          trift_broker_disk_free_bytes / (trift_broker_disk_free_bytes + trift_broker_log_bytes) < 0.1
          or trift_broker_disk_free_bytes < 2^30
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} will soon refuse producers. Make room, or shorten retention."
      - alert: TriftDiskSlow
        expr: histogram_quantile(0.99, rate(trift_broker_log_sync_seconds_bucket[5m])) > 0.5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Syncs on {{ $labels.instance }} take {{ $value | humanizeDuration }}, and writes wait for them."
      - alert: TriftProduceErrors
        expr: sum by (instance, code) (rate(trift_broker_request_errors_total{api="Produce"}[5m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} keeps answering producers with Kafka's error {{ $labels.code }}."
      - alert: TriftTransactionStuck
        expr: trift_broker_oldest_transaction_seconds > 300
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "A transaction has been open for {{ $value | humanizeDuration }}, and jobs cannot read past it."
  - name: trift-jobs
    rules:
      - alert: TriftJobNotRunning
        expr: min by (job_name) (sum by (instance, job_name) (trift_job_status{status=~"running|paused"})) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Job {{ $labels.job_name }} does not run. Ask `trift job why {{ $labels.job_name }}`."
      - alert: TriftJobRestarting
        expr: sum by (job_name) (increase(trift_job_restarts_total[15m])) > 10
        labels: {severity: warning}
        annotations:
          summary: "Shards of job {{ $labels.job_name }} keep failing. The log says why."
      - alert: TriftJobFallingBehind
        expr: max by (job_name) (trift_job_lag > 100000 and deriv(trift_job_lag[10m]) > 0)
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Job {{ $labels.job_name }} is {{ $value }} offsets behind, and losing ground."
      - alert: TriftJobDeadLetters
        expr: max by (job_name) (increase(trift_job_dead_letters_total[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "Job {{ $labels.job_name }} leaves records out. See `trift job dead-letters {{ $labels.job_name }}`."
      - alert: TriftJobBackPressured
        expr: sum by (job_name) (avg_over_time(trift_job_back_pressured_shards[5m])) > 0.5
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Job {{ $labels.job_name }} waits for a join or a shuffle that is far behind."
