# Every web process reports the whole cluster, so one target is enough.
global:
  scrape_interval: 15s

rule_files:
  - alerts.yml

scrape_configs:
  - job_name: orchestrator
    static_configs:
      - targets: ["127.0.0.1:8080"]
    # If the server has an ORCHESTRATOR_TOKEN:
    # authorization:
    #   credentials_file: /run/secrets/orchestrator_token
