# docs/decoding.md of release 0.2.0. Frozen: see ../breaks.yaml.
examples:
  ensemble: |
    lit-seq translate runs/a runs/b < test.de > test.en
    lit-seq average runs/a -o average.ckpt
  confidence: |
    lit-seq translate runs/de-en --confidence < test.de
    lit-seq score runs/de-en -i test.de --target test.en --confidence
  compare: |
    lit-seq compare baseline.en new.en --reference test.en
  python-ensemble: lit_seq.Ensemble(models)
  python-confidence: model.translate(lines, confidence=True)
  python-compare: 'lit_seq.compare({"baseline": lines, "new": lines}, [references])'
flags:
  translate:
    - --beam N
    - --nbest N
    - --length-penalty X
    - --length-offset K
    - --min-length N
    - --max-length N
    - --min-ratio X
    - --max-ratio X
    - --no-repeat N
    - --prefix TEXT
    - --prefixes FILE
    - --temperature
    - --top-k
    - --top-p
    - --mbr N
    - --seed N
    - --batch-size N
    - --format jsonl
  compare: [--reference, --group, --samples]
switches:
  translate: [--sample, --confidence]
  score: [--confidence]
settings:
  - under: --config translation/tiny
    shown: [--keep]
names: [SearchTuning, Translator.translate, Translator.search]
arguments:
  Translator: [valid_beam, test_beam]
results:
  confidence: [words, confidence, variance]
  word: [text, confidence]
environment: [NO_COLOR]
