#cloud-config
write_files:
  - path: /etc/volinit.toml
    content: |
      launch-hook = "volinit-ready"
      terminate-hook = "volinit-leave"

      [volume.etcd]
      tag = ["cluster=${cluster}"]
      node-tag = ["member"]
      mount = "/var/lib/etcd"
      owner = "etcd:etcd"
      owner-mismatch = "chown"
      mode = "0700"
      dns-name = "{member}.${domain}"
      dns-zone = "${zone_id}"
      env-file = "/run/etcd-volume.env"
      before = ["etcd.service"]

  # The volume says which member this node is. etcd ignores the initial cluster once it has data.
  - path: /etc/systemd/system/etcd.service.d/cluster.conf
    content: |
      [Service]
      EnvironmentFile=/run/etcd-volume.env
      EnvironmentFile=-/etc/etcd/tls.env
      Environment=ETCD_INITIAL_CLUSTER=${initial_cluster}
      Environment=ETCD_INITIAL_CLUSTER_TOKEN=${cluster} ETCD_INITIAL_CLUSTER_STATE=new
      Environment=ETCD_LISTEN_PEER_URLS=${scheme}://0.0.0.0:2380 ETCD_LISTEN_CLIENT_URLS=${scheme}://0.0.0.0:2379
      ExecStart=
      ExecStart=/usr/bin/env ETCD_NAME=$${VOLINIT_TAG_MEMBER} \
        ETCD_INITIAL_ADVERTISE_PEER_URLS=${scheme}://$${VOLINIT_DNS_NAME}:2380 \
        ETCD_ADVERTISE_CLIENT_URLS=${scheme}://$${VOLINIT_DNS_NAME}:2379 /usr/bin/etcd
      # etcd reports that it has started only once it has a quorum.
      TimeoutStartSec=infinity

  - path: /etc/etcd/fetch-certificates
    encoding: b64
    content: "${fetch_certificates}"

runcmd:
  - |
    set -eu
    download=$(mktemp)
    curl --fail --silent --show-error --location --retry 5 --output "$download" '${volinit_url}'
    echo "${volinit_sha256}  $download" | sha256sum --check --strict
    install "$download" /usr/local/bin/volinit
    volinit install

    # Masked, so that dpkg is done before the wait: a warm pool may stop the instance in it.
    systemctl mask --runtime etcd.service
    apt-get update
    apt-get install --yes etcd-server
    systemctl unmask --runtime etcd.service

    if [ ${scheme} = https ]; then
      (cd /etc/etcd && umask 077 && sh -eu fetch-certificates && chown etcd: ca.pem cert.pem key.pem)
      for side in ETCD ETCD_PEER; do
        echo "$${side}_TRUSTED_CA_FILE=/etc/etcd/ca.pem"
        echo "$${side}_CERT_FILE=/etc/etcd/cert.pem"
        echo "$${side}_KEY_FILE=/etc/etcd/key.pem"
        echo "$${side}_CLIENT_CERT_AUTH=true"
      done >/etc/etcd/tls.env
    fi
    systemctl enable etcd.service
    systemctl start volinit-group-ready.service volinit-group-leave.service etcd.service
