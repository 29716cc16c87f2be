# A whole config for a Prometheus on the mail server itself. To use an existing one instead,
# copy rules.yml beside its config and add these two entries to it.
rule_files:
  - rules.yml

scrape_configs:
  - job_name: spamd-milter  # The rules and the dashboard select this name.
    scrape_interval: 30s
    static_configs:
      - targets: ["127.0.0.1:9797"]  # metrics.listen
