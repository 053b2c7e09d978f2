global:
  scrape_interval: 5s
  evaluation_interval: 5s

rule_files:
  - /etc/monitoring/alerts.yml

scrape_configs:
  - job_name: nearshard
    authorization:
      credentials_file: /var/lib/nearshard/metrics-token
    static_configs:
      - targets: ["node1:8471", "node2:8471", "node3:8471"]
