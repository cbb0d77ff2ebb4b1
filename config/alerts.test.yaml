# promtool test rules config/alerts.test.yaml

rule_files: [alerts.yaml]

tests:
  - interval: 1m
    input_series:
      - {series: 'trift_job_status{instance="a", job_name="broken", status="running"}', values: 0x20}
      - {series: 'trift_job_status{instance="a", job_name="broken", status="paused"}', values: 0x20}
      - {series: 'trift_job_status{instance="a", job_name="resting", status="running"}', values: 0x20}
      - {series: 'trift_job_status{instance="a", job_name="resting", status="paused"}', values: 1x20}
      - {series: 'trift_job_lag{instance="a", job_name="slow"}', values: 200000+1000x20}
      - {series: 'trift_job_lag{instance="a", job_name="catching_up"}', values: 900000-1000x20}
      - {series: 'trift_broker_leaderless_partitions{instance="a"}', values: 0 3 0 0 2 2 2}
    promql_expr_test:
      - expr: sum by (alertname, job_name) (ALERTS{alertstate="firing"})
        eval_time: 2m
        exp_samples: []
      - expr: sum by (alertname, job_name) (ALERTS{alertstate="firing", job_name=""})
        eval_time: 6m
        exp_samples:
          - {labels: '{alertname="TriftPartitionsLeaderless"}', value: 1}
      - expr: sum by (alertname, job_name) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="TriftJobNotRunning", job_name="broken"}', value: 1}
          - {labels: '{alertname="TriftJobFallingBehind", job_name="slow"}', value: 1}
