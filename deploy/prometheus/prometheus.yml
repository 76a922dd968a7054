# Scrapes the cluster of docker-compose.yml. docs/metrics.md says what to change for another.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - alerts.yml

scrape_configs:
  - job_name: freshet
    authorization:
      credentials_file: /monitoring/token
    static_configs:
      # List every coordinator, and no worker. The leader answers for the whole cluster.
      - targets: [coordinator:7070]
