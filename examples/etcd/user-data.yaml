#cloud-config
# Whoever may describe an instance can read this, so it holds no secret.
ssh_authorized_keys: ${ssh_keys}

write_files:
  - path: /etc/volinit.toml
    content: |
      launch-hook = "volinit-ready"
      terminate-hook = "volinit-leave"
      metrics-file = "/var/lib/prometheus/node-exporter/volinit.prom"

      [volume.etcd]
      node-tag = ["volinit-etcd"]
      mount = "/var/lib/etcd"
      owner = "etcd:etcd"
      owner-mismatch = "chown"
      mode = "0700"
      dns-name = "{member}.${domain}"
      dns-zone = "${zone_id}"
      env-file = "/run/etcd-volume.env"
      before = ["etcd.service"]

  - path: /etc/etcd/module.env
    content: |
      CLUSTER=${cluster}
      DOMAIN=${domain}
      REGION=${region}
      BUCKET_URL=${bucket_url}
      TLS=${tls}
      FOUNDERS='${founders}'
      COMPACTION_HOURS=${compaction_hours}
      QUOTA_GIB=${quota_gib}
      VOLINIT_SHA256=${volinit_sha256}
      VOLINIT_OBJECT_VERSION=${volinit_version}

  - path: /etc/etcd/fetch-certificates
    encoding: b64
    content: "${fetch_certificates}"

  - path: /etc/systemd/system/etcd.service.d/cluster.conf
    content: |
      [Unit]
      StartLimitIntervalSec=0
      [Service]
      EnvironmentFile=/run/etcd-volume.env
      EnvironmentFile=-/run/etcd-member.env
      ExecStartPre=+/opt/etcd-node/prepare
      ExecStartPost=+/opt/etcd-node/promote
      # etcd reports that it has started only once it has a quorum.
      TimeoutStartSec=infinity
      Restart=always
      RestartSec=5

  - path: /etc/systemd/system/etcd-backup.service
    content: |
      [Unit]
      Description=Back up etcd
      [Service]
      Type=oneshot
      ExecStart=/opt/etcd-node/backup --if-leader
      TimeoutStartSec=1h

  - path: /etc/systemd/system/etcd-backup.timer
    content: |
      [Timer]
      OnCalendar=${backup_times}:00 UTC
      # The nodes must ask who leads at the same moment.
      AccuracySec=1s
      [Install]
      WantedBy=timers.target

  - {path: /opt/etcd-node/common.sh, content: ${common}}
  - {path: /opt/etcd-node/install, permissions: "0755", content: ${install}}
  - {path: /opt/etcd-node/prepare, permissions: "0755", content: ${prepare}}
  - {path: /opt/etcd-node/promote, permissions: "0755", content: ${promote}}
  - {path: /opt/etcd-node/backup, permissions: "0755", content: ${backup}}
  - {path: /opt/etcd-node/etcdctl, permissions: "0755", content: ${etcdctl}}

runcmd:
  - [ln, -s, /opt/etcd-node/etcdctl, /usr/local/bin/etcdctl]
  - [/opt/etcd-node/install]
