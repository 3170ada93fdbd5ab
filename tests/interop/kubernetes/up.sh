#!/usr/bin/env bash
# Runs etcd and kube-apiserver, with no controllers and no nodes, on 127.0.0.1.
#   up.sh BIN_DIR STATE_DIR API_PORT ETCD_PORT ETCD_PEER_PORT
# STATE_DIR holds ca.crt, server.crt, server.key and tokens.csv. When standard input closes or
# either program exits, both are stopped and STATE_DIR is removed, so nothing outlives the tests.
set -euo pipefail
bin=$1 state=$2 port=$3 client=http://127.0.0.1:$4 peer=http://127.0.0.1:$5
cd "$state"
# SIGKILL: the state is disposable, and open watches delay a graceful stop.
trap 'kill -9 $(jobs -p) || true; wait; rm -rf "$state"' EXIT

"$bin/etcd" --data-dir etcd --listen-client-urls "$client" --advertise-client-urls "$client" \
    --listen-peer-urls "$peer" --initial-advertise-peer-urls "$peer" \
    --initial-cluster "default=$peer" --unsafe-no-fsync </dev/null &

cat >audit.yaml <<END
apiVersion: audit.k8s.io/v1
kind: Policy
omitStages: [ResponseStarted, ResponseComplete]
rules: [{level: None, users: ["system:apiserver"]}, {level: Metadata}]
END
# A loopback advertise address is only usable with the endpoint reconciler off.
# The watch cache needs progress notifications that etcd 3.4.16 lacks.
# The ServiceAccount plugin would reject Pods, since nothing creates default accounts.
"$bin/kube-apiserver" --etcd-servers "$client" --bind-address 127.0.0.1 --secure-port "$port" \
    --advertise-address 127.0.0.1 --endpoint-reconciler-type none \
    --tls-cert-file server.crt --tls-private-key-file server.key \
    --client-ca-file ca.crt --token-auth-file tokens.csv --authorization-mode RBAC \
    --service-account-key-file server.crt --service-account-signing-key-file server.key \
    --service-account-issuer "https://127.0.0.1:$port" --service-cluster-ip-range 10.0.0.0/24 \
    --audit-policy-file audit.yaml --audit-log-path audit.log \
    --watch-cache=false --disable-admission-plugins ServiceAccount </dev/null &

cat <&0 &
wait -n
