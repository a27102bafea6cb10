# shellcheck shell=bash
# What the node's scripts share: the module's settings, the bucket and the way to the other members.
# shellcheck disable=SC2034

set -a
# shellcheck source=/dev/null
. /etc/etcd/module.env
# Only etcd's own unit is given these.
# shellcheck source=/dev/null
[ ! -r /run/etcd-volume.env ] || . /run/etcd-volume.env
set +a

volume=/var/lib/etcd
data=$volume/default
# The volume has this file from just before it claims the right to found the cluster until etcd has started.
claim=$volume/claim

if [ "$TLS" = none ]; then
    scheme=http
else
    scheme=https
    export ETCDCTL_CACERT=/etc/etcd/client-ca.pem ETCDCTL_CERT=/etc/etcd/admin.pem ETCDCTL_KEY=/etc/etcd/admin.pem
fi

say() {
    echo "$*" >&2
}

# Runs a command until it succeeds. Each failure says what it lacked.
keep_trying() {
    until "$@"; do sleep "${RETRY_SECONDS:-5}"; done
}

metadata() {
    curl --fail --silent --show-error --noproxy '*' --max-time 10 "${@:2}" \
        "${AWS_EC2_METADATA_SERVICE_ENDPOINT:-http://169.254.169.254}/latest/$1"
}

# Prints the role's keys as a config for curl, which keeps them out of its arguments.
credentials() {
    local token role keys path=meta-data/iam/security-credentials
    token=$(metadata api/token --request PUT --header 'X-aws-ec2-metadata-token-ttl-seconds: 60') || return
    role=$(metadata "$path/" --header @- <<<"X-aws-ec2-metadata-token: $token") || return
    keys=$(metadata "$path/$role" --header @- <<<"X-aws-ec2-metadata-token: $token") || return
    [[ $keys =~ \"AccessKeyId\"[\ :]+\"([^\"]+) ]] || return
    local id=${BASH_REMATCH[1]}
    [[ $keys =~ \"SecretAccessKey\"[\ :]+\"([^\"]+) ]] || return
    echo "user = \"$id:${BASH_REMATCH[1]}\""
    [[ $keys =~ \"Token\"[\ :]+\"([^\"]+) ]] || return
    echo "header = \"x-amz-security-token: ${BASH_REMATCH[1]}\""
}

# request KEY BODY_FILE CURL_ARGUMENT...: sets `status`. EC2 gives out keys that last for five minutes at least.
request() {
    local sum
    status=nothing
    if [ "$SECONDS" -ge "${keys_due:-0}" ]; then
        keys_config=$(credentials) || return 0
        keys_due=$((SECONDS + 120))
    fi
    sum=$(sha256sum <"$2") || return 0
    status=$(curl --silent --show-error --connect-timeout 10 --speed-limit 1 --speed-time 60 --write-out '%{http_code}' \
        --config - --aws-sigv4 "aws:amz:$REGION:s3" --header "x-amz-content-sha256: ${sum%% *}" \
        "${@:3}" "$BUCKET_URL/$1" <<<"$keys_config") || status=nothing
}

# look KEY FILE: a missing object gives an empty file. If the bucket does not say, the file stays as it was.
look() {
    local status
    request "$1" /dev/null --output "$2.part"
    case $status in
        200) mv "$2.part" "$2" ;;
        404) rm -f "$2.part" && : >"$2" ;;
        *) say "Cannot read $1: the bucket answers $status."; return 1 ;;
    esac
}

# get KEY FILE
get() {
    look "$1" "$2" || return
    [ -s "$2" ] || { say "The bucket has no $1."; return 1; }
}

# put KEY FILE CURL_ARGUMENT...
put() {
    local status
    request "$1" "$2" --upload-file "$2" --output /dev/null "${@:3}"
    [ "$status" = 200 ] || { say "Cannot write $1: the bucket answers $status."; return 1; }
}

# etcd makes this directory last, and in one step.
has_data() {
    [ -d "$data/member/wal" ]
}

other_members() {
    grep --invert-match --line-regexp --fixed-strings "$VOLINIT_TAG_MEMBER" /etc/etcd/members || true
}

# Sets `generation` to the one that the bucket ordered when last read, and `own_generation` to the volume's.
recall_generations() {
    generation=$(</etc/etcd/generation)
    generation=${generation:-0}
    own_generation=$(cat "$volume/generation" 2>/dev/null || echo 0)
}

# It asks this member unless told otherwise, and by name, since a certificate need not be valid for anything else.
etcdctl() {
    [[ $* == *--endpoints* || -n ${ETCDCTL_ENDPOINTS:-} ]] ||
        set -- --endpoints "$scheme://${VOLINIT_DNS_NAME:-localhost}:2379" "$@"
    command etcdctl "$@"
}

# status_of FIELD ETCDCTL_ARGUMENT...
status_of() {
    etcdctl "${@:2}" endpoint status --write-out fields | sed -n "s/^\"$1\" : //p"
}

# snapshot_revision FILE
snapshot_revision() {
    etcdutl snapshot status "$1" --write-out fields | sed -n 's/^"Revision" : //p' | grep .
}

# find_peer [CLUSTER_ID]: sets `peer` to the endpoint of another member that has a quorum, and `roster` to its members.
find_peer() {
    local other
    for other in $(other_members); do
        peer=$scheme://$other.$DOMAIN:2379
        roster=$(etcdctl --endpoints "$peer" member list 2>/dev/null) || continue
        if [[ $# = 0 || $(status_of ClusterID --endpoints "$peer") = "$1" ]]; then return; fi
        say "$other is not known to be in this generation's cluster."
    done
    return 1
}

# Prints this member's ID in `roster`, if it is there.
own_id() {
    awk -F ', ' -v url="$scheme://$VOLINIT_DNS_NAME:2380" '$4 == url { print $1 }' <<<"$roster"
}
