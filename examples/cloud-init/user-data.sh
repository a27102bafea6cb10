#!/bin/sh
set -eu
release=PASTE_THE_RELEASES_URL
name=volinit-0.3.0-$(uname -m)
sha256=PASTE_FROM_SHA256SUMS
download=$(mktemp)
curl --fail --silent --show-error --location --retry 5 --output "$download" "$release/$name"
echo "$sha256  $download" | sha256sum --check --strict
install "$download" /usr/local/bin/volinit

cat >/etc/volinit.toml <<'END'
[volume.etcd]
tag = ["cluster=prod"]
node-tag = ["member"]
mount = "/var/lib/etcd"
owner = "etcd:etcd"
mode = "0700"
before = ["etcd.service"]
END

# The units come first, because the package starts the service.
volinit install
systemctl daemon-reload
apt-get update
apt-get install --yes etcd-server
# The package hides a failed start; this shows it to cloud-init.
systemctl start etcd.service
