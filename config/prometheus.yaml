# Scrapes the README's cluster: prometheus --config.file config/prometheus.yaml
# A port that asks for tokens also needs `authorization: {credentials_file: read.token}`, and one with TLS `scheme: https`.

global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [alerts.yaml]

scrape_configs:
  - job_name: trift
    static_configs:
      - targets: ["127.0.0.1:9641", "127.0.0.1:9642", "127.0.0.1:9643"]
        labels: {role: broker}
      - targets: ["127.0.0.1:8080"]
        labels: {role: processor}
