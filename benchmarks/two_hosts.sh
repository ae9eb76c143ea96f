#!/usr/bin/env bash
# Trains on two hosts, which are network namespaces on this machine with a cache each. Needs root and iproute2.
#   benchmarks/two_hosts.sh DATA OUT [train's options]
set -euo pipefail
data=$1 out=$2
shift 2
trap 'ip netns del tag2box-0; ip netns del tag2box-1' EXIT
ip netns add tag2box-0
ip netns add tag2box-1
ip link add wire netns tag2box-0 type veth peer name wire netns tag2box-1
for host in 0 1; do
    ip -n tag2box-$host address add 10.77.0.$((host + 1))/24 dev wire
    ip -n tag2box-$host link set wire up
    ip -n tag2box-$host link set lo up
done
jobs=()
for host in 0 1; do
    GLOO_SOCKET_IFNAME=wire OMP_NUM_THREADS=1 ip netns exec tag2box-$host \
        torchrun --nnodes 2 --node-rank $host --master-addr 10.77.0.1 --master-port 29500 \
        -m tag2box train "$data" --out "$out/host-$host/run" --cache "$out/host-$host/cache" "$@" &
    jobs+=($!)
done
for job in "${jobs[@]}"; do wait "$job"; done
test -f "$out/host-0/run/model.safetensors"
test ! -e "$out/host-1/run"
echo "Both hosts finished, and only the first wrote the run."
