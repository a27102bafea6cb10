# shellcheck shell=bash
# What `roll` and `restore` share. The bucket describes the cluster, so they need only its name.

export AWS_PAGER=''

fail() {
    echo "$(basename "$0"): $*" >&2
    exit 1
}

# Sets `members`, CLUSTER, DOMAIN and TLS, and keeps other runs out until this one ends.
open_cluster() {
    local description
    bucket=$1
    description=$(aws s3 cp "s3://$bucket/cluster" -) || fail "cannot read the module's bucket '$bucket'"
    # shellcheck disable=SC2034
    read -r CLUSTER DOMAIN TLS AWS_REGION <<<"$description"
    export AWS_REGION
    # shellcheck disable=SC2034
    members=$(aws s3 cp "s3://$bucket/members" -)

    aws s3api put-object --bucket "$bucket" --key lock --if-none-match '*' >/dev/null ||
        fail "cannot take the lock. If no other roll or restore is running: aws s3 rm s3://$bucket/lock"
    work=$(mktemp -d)
    trap close_cluster EXIT
}

close_cluster() {
    rm -r "$work"
    aws s3 rm --only-show-errors "s3://$bucket/lock"
}

# keys PREFIX
keys() {
    aws s3api list-objects-v2 --bucket "$bucket" --prefix "$1" --query 'Contents[].[Key]' --output text
}

# await SECONDS CONSEQUENCE COMMAND...: the command says in `lacking` why it fails.
await() {
    local deadline=$((SECONDS + $1)) lacking
    until lacking="AWS refuses or does not answer" && "${@:3}"; do
        [ $SECONDS -lt $deadline ] || fail "$lacking, so $2"
        echo "Waiting: $lacking." >&2
        sleep 5
    done
}

# instances MEMBER...: prints each instance of their groups, with its state.
instances() {
    aws autoscaling describe-auto-scaling-groups --auto-scaling-group-names "${@/#/etcd-$CLUSTER-}" \
        --query 'AutoScalingGroups[].Instances[].[InstanceId, LifecycleState]' --output text
}

# The group starts another.
terminate() {
    aws autoscaling terminate-instance-in-auto-scaling-group --instance-id "$1" \
        --no-should-decrement-desired-capacity >/dev/null
}
