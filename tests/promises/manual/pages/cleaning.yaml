# docs/cleaning.md of release 0.2.0. Frozen: see ../breaks.yaml.
examples:
  clean: |
    lit-seq clean corpus/train --source de --target en --out corpus/clean
  python: lit_seq.clean("corpus/train", "de", "en", out="corpus/clean")
flags:
  clean: [--source, --target, --keep copied, --threshold X]
results:
  reasons: [empty, copied, duplicate, wrong-language, misaligned]
