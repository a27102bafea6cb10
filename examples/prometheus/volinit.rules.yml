# Name this file under rule_files in prometheus.yml.
groups:
  - name: volinit
    rules:
      - alert: VolumeWaiting
        expr: volinit_volume_waiting == 1
        for: 10m
        annotations:
          summary: "{{ $labels.instance }} waits for the volume of {{ $labels.mount }}: {{ $labels.reason }}"
      - alert: VolumeFailed
        expr: volinit_volume_exit_code != 0
        annotations:
          summary: "On {{ $labels.instance }}, volinit exited {{ $value }} for {{ $labels.mount }}"
      - alert: VolumeNotMounted
        expr: volinit_volume_mounted == 0
        for: 15m
        annotations:
          summary: "{{ $labels.mount }} is not mounted on {{ $labels.instance }}"
      - alert: VolumeDead
        expr: volinit_volume_fault{reason!~"frozen|stalled"} == 1
        annotations:
          summary: "{{ $labels.mount }} has died on {{ $labels.instance }}: {{ $labels.reason }}"
      - alert: VolumeFrozen
        expr: volinit_volume_fault{reason=~"frozen|stalled"} == 1
        for: 2m
        annotations:
          summary: "Writes to {{ $labels.mount }} hang on {{ $labels.instance }}"
      - alert: VolumeFillingUp
        expr: volinit_volume_free_bytes < volinit_volume_used_bytes / 9
        for: 15m
        annotations:
          summary: "Less than a tenth of {{ $labels.mount }} is free on {{ $labels.instance }}"
      - alert: BackupFailed
        expr: volinit_backup_exit_code != 0
        annotations:
          summary: "The last backup of {{ $labels.volume }} on {{ $labels.instance }} failed; volinit check says why"
      - alert: BackupOverdue
        expr: time() > volinit_backup_deadline_timestamp_seconds
        for: 15m
        annotations:
          summary: "The backup of {{ $labels.volume }} on {{ $labels.instance }} is overdue"
