# docs/few-pairs.md of release 0.2.0. Frozen: see ../breaks.yaml.
examples:
  low-resource: |
    lit-seq fit --config translation/low-resource --data.train pairs.tsv --data.source en --data.target yo \
                --trainer.max_time 00:00:30:00 --out runs/en-yo
  multilingual: |
    lit-seq fit --config translation/multilingual --out runs/many --data.pairs '[
      {source: en, target: de, train: en-de/train, valid: en-de/valid},
      {source: en, target: zh, train: cmn.tsv, valid: cmn-valid.tsv}]'
    lit-seq translate runs/many --to zh < input.en
  extend: |
    lit-seq fit --init_from runs/de-en --extend_vocabulary true --data.train pairs.tsv --data.source yo --data.target en --out runs/yo-en
  seeds: |
    lit-seq compare --reference test.yo --group plain p1.yo p2.yo p3.yo --group back-translated b1.yo b2.yo b3.yo
    lit-seq report --group plain runs/p1 runs/p2 runs/p3 --group back-translated runs/b1 runs/b2 runs/b3 -o report.html
  monolingual: --data.monolingual text.yo
  python-extend: lit_seq.extend_vocabulary(model, data)
flags:
  translate: [--no-repeat 4, --length-penalty, --to en, --to source, --to target]
  score: [--to en]
  align: [--to en]
settings:
  - under: --config translation/tiny
    shown:
      - --data.valid
      - --data.both_ways true
      - --data.temperature
      - --data.monolingual FILE
      - --data.monolingual_ratio
      - --model.add_ons+=BackTranslationConfidence
      - --seed_everything
  - shown:
      - --config translation/self-paced --model.pacing BackTranslationConfidence
names: [WeightDecayCap, DropoutCap, SearchTuning, AdaptiveSoftmax, compare_groups, report]
arguments:
  ParallelDataModule: [both_ways, monolingual, batch_tokens]
results:
  scores: [val_en-yo_bleu, val_yo-en_bleu, val_bleu, val_loss]
  pair: [source, target, train, valid, test, columns]
