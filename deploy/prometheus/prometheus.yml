# docs/monitoring.md has the command.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - alerts.yml

scrape_configs:
  # One target a cluster: the first node's admin port.
  - job_name: troupe
    static_configs:
      - targets: ["127.0.0.1:8001"]
    # From another machine, send the admin token:
    # authorization: {credentials_file: /etc/prometheus/troupe_admin_token}
