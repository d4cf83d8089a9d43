# docs/checkpoints.md of release 0.2.0. Frozen: see ../breaks.yaml.
examples:
  load: |
    model = lit_seq.load("runs/x")  # a run folder means its best.ckpt
    model = lit_seq.Translator.load_from_checkpoint("runs/x/last.ckpt", label_smoothing=0.0)
commands:
  - python -m tests.promises.record
  - make test-lowest
flags:
  translate: [--import MODULE, --import FILE.py]
  validate: [--import MODULE]
  test: [--import MODULE]
  predict: [--import MODULE]
  export: [--to checkpoint]
names: [MovingAverage, AveragedSGD]
