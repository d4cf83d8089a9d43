# docs/strings.md of release 0.2.0. Frozen: see ../breaks.yaml.
examples:
  words: |
    lit-seq fit --config translation/characters --data.train words.tsv --trainer.max_time 00:00:02:00 --out runs/words
  forms.tsv: |
    lemma   tags       form
    walk    V;PST      walked
    fly     V;PRS;3    flies
  forms: |
    lit-seq fit --config translation/characters --data.train forms.tsv --data.source '[lemma, tags]' --data.target form --out runs/forms
    lit-seq translate runs/forms -i new.tsv -o filled.tsv
  python: |
    lit_seq.load("runs/forms").translate([("jump", "V;PST")])
  factors: |
    lit-seq fit --config translation/tiny --data.train corpus/train --data.source de --data.factors pos --data.target en --out runs/factored
flags:
  translate: [--format tsv, --format csv, --column NAME]
settings:
  - under: --config translation/characters
    shown:
      - --data.target_tokenizer Words
      - --data.source '[1, 3]' --data.target 2
      - --data.tags '[tags]'
      - --data.max_length
  - under: --config translation/characters
    shown:
      - --data.tags '[]'
results:
  scores: [exact, cer, accuracy]
  table: [output]
