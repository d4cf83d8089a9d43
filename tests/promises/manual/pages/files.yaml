# docs/files.md of release 0.2.0. Frozen: see ../breaks.yaml.
examples:
  summary: |
    Columns     words.csv: 3 ('German') → 2 ('English'); unused: 1 ('id'); line 1 was taken for a header
  prefix: corpus/train
  table: pairs.tsv
  two-files: "[a.de, a.en]"
  several: "[news, talks.tmx, [a.de, a.en]]"
  sides: "{de: [a.txt, b.txt], en: [c.txt, d.txt]}"
  two-texts: "[german.txt, english.txt]"
  three-corpora: "[a.tsv, b.csv, news]"
  ambiguous: "[a.tsv, b.txt]"
  one-corpus: "[[A, B]]"
  two-corpora: "[[A], [B]]"
  python: '[("Hallo", "Hello"), ...]'
commands:
  - pip install 'lit-seq[formats]'
  - pip install 'lit-seq[parquet]'
flags:
  translate: [--encoding cp1252]
  score: [--encoding cp1252]
  align: [--encoding cp1252]
  compare: [--encoding cp1252]
  clean: [--encoding cp1252]
  embed: [--encoding cp1252]
  mine: [--encoding cp1252]
  minimal-pairs: [--encoding cp1252]
settings:
  - under: --config translation/tiny
    shown: [--data.encoding cp1252, --init_from, --out]
arguments:
  ParallelDataModule: [train, valid, test, source, target, encoding]
  LinesDataModule: [encoding]
  BPTTDataModule: [encoding]
