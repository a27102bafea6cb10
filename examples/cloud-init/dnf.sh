#!/bin/sh
set -eu
release=PASTE_THE_RELEASES_URL
name=volinit-0.3.0-1.$(uname -m).rpm
sha256=PASTE_FROM_SHA256SUMS
download=$(mktemp --suffix .rpm)
curl --fail --silent --show-error --location --retry 5 --output "$download" "$release/$name"
echo "$sha256  $download" | sha256sum --check --strict
dnf install --assumeyes "$download" mariadb-server

cat >/etc/volinit.toml <<'END'
[volume.db]
tag = ["cluster=prod"]
mount = "/var/lib/mysql"
subdir = "mysql"
owner = "mysql:mysql"
before = ["mariadb.service"]
END

volinit install
systemctl daemon-reload
systemctl enable --now mariadb.service
