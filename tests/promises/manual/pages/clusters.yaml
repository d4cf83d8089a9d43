# docs/clusters.md of release 0.2.0. Frozen: see ../breaks.yaml.
examples:
  check-machine: |
    make check-machine
  torchrun: |
    NODES=2 NODE=0 DEVICES=4 MAIN=host0:29500 scripts/launch/torchrun.sh --config translation/tiny --data.train ... --out runs/x
  slurm: |
    sbatch --nodes 2 --ntasks-per-node 4 --gpus-per-node 4 scripts/launch/slurm.sh --config translation/tiny --data.train ... --out runs/x
  notebook: |
    Trainer(strategy="ddp_notebook", devices=2, max_epochs=5).fit(model, data)
commands:
  - scripts/benchmarks/machine.py --install-eole --compile
  - pytest tests/runs
  - python scripts/checks/random_stops.py
  - python scripts/checks/two_nodes.py
flags:
  translate: [--device mps]
  score: [--device mps]
  generate: [--device mps]
  embed: [--device mps]
settings:
  - under: --config translation/tiny
    shown:
      - --model.compile true
      - --trainer.accelerator cpu
      - --trainer.devices 4
      - --trainer.accumulate_grad_batches
      - --data.batch_tokens
      - --data.batch_size
      - --data.threads
      - --out
names: [RunFolder.last]
arguments:
  BPTTDataModule: [batch_size]
  SentenceEmbedder: [mega_batch]
environment: [LIT_SEQ_GPU_PATH, LIT_SEQ_CACHE]
