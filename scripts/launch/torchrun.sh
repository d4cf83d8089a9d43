#!/bin/bash
# Start one node of a run. Run it on every node, with the same arguments for `lit-seq fit`:
#
#   NODES=2 NODE=0 DEVICES=4 MAIN=host0:29500 scripts/launch/torchrun.sh --config translation/base ... --out runs/x
#
# NODE counts from 0, and MAIN is node 0's address. --out must be on a disk that all nodes share.
# After any stop, the same commands go on from the last checkpoint.
set -eu
export PYTHONSAFEPATH=1  # `python -m` would let any .py file in the working folder be imported
: "${NODES:=1}" "${NODE:=0}" "${DEVICES:=1}" "${MAIN:=127.0.0.1:29500}"

# Without the --, torchrun takes flags such as --monitor for abbreviations of its own.
exec "${PYTHON:-python}" -m torch.distributed.run \
    --nnodes "$NODES" --node-rank "$NODE" --nproc-per-node "$DEVICES" \
    --master-addr "${MAIN%:*}" --master-port "${MAIN##*:}" \
    -m -- lit_seq fit "$@" --trainer.num_nodes "$NODES" --trainer.devices "$DEVICES" --ckpt_path last
