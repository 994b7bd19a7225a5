# Prometheus rules for daemons that run with --metrics (docs/reference/monitoring.md).
groups:
  - name: emlio
    rules:
      - alert: EmlioDatasetFailing
        expr: emlio_dataset_ready == 0 and on (instance) emlio_ready == 1
        for: 5m
        annotations:
          summary: "New jobs cannot open {{ $labels.dataset }} on {{ $labels.instance }}"
      - alert: EmlioDamagedSamples
        expr: increase(emlio_damaged_samples_total[15m]) > 0
        annotations:
          summary: "{{ $labels.dataset }} on {{ $labels.instance }} has damage: run emlio verify"
      - alert: EmlioStorageFailing
        expr: rate(emlio_refusals_total{reason="failure"}[5m]) > 0
        for: 10m
        annotations:
          summary: "{{ $labels.instance }} cannot read its storage, or lacks memory"
      - alert: EmlioConnectionsRunningOut
        expr: emlio_connections > 0.7 * emlio_max_connections
        for: 5m
        annotations:
          summary: "{{ $labels.instance }} is near its --max-connections"
      - alert: EmlioReloadFailed
        expr: emlio_last_reload_failed == 1
        annotations:
          summary: "{{ $labels.instance }} still has its earlier tokens and certificate"
      - alert: EmlioCertificateExpiring
        expr: emlio_certificate_expiry_timestamp_seconds - time() < 14 * 86400
        annotations:
          summary: "The certificate of {{ $labels.instance }} has under two weeks left"
