#!/bin/sh
# A CI job that shuts VM 1301 down. It knows only the variables that a provider would read.
#
#   job.sh             start the shutdown, wait for it, and print the last reply
#   job.sh start       print the task's id
#   job.sh poll TASK   print one reply
#   job.sh wait TASK   print the first reply that is not "running"
set -eu

api() {
    path=$1
    shift
    curl -sS --max-time 30 -H "Authorization: PVEAPIToken=$PROXMOX_VE_API_TOKEN" "$@" \
        "${PROXMOX_VE_ENDPOINT%/}/api2/json/nodes/pve1/$path"
}

case ${1:-all} in
all)
    task=$(sh "$0" start)
    sh "$0" wait "$task"
    ;;
start)
    reply=$(api qemu/1301/status/shutdown --fail-with-body -d '')
    echo "$reply" | cut -d'"' -f4
    ;;
poll) api "tasks/$2/status" --include ;;
wait)
    for _ in $(seq 300); do
        reply=$(sh "$0" poll "$2")
        case $reply in
        *'"status":"running"'*) sleep 0.3 ;;
        *) echo "$reply" && exit ;;
        esac
    done
    echo "nothing ended the wait" >&2
    exit 1
    ;;
esac
