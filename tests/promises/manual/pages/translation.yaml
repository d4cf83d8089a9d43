# docs/translation.md of release 0.2.0. Frozen: see ../breaks.yaml.
examples:
  train: |
    lit-seq fit --config translation/tiny --data.train corpus/train --data.valid corpus/val \
                --data.source de --data.target en --trainer.max_time 00:00:05:00 --out runs/de-en
    lit-seq test --ckpt_path runs/de-en --data.test corpus/test
  translate: |
    lit-seq translate runs/de-en < test.de > test.en
  score: |
    lit-seq score runs/de-en -i test.de --target test.en
  python-translate: lit_seq.load("runs/de-en").translate(lines)
  python-load: lit_seq.load(path, device)
  python-search: .search(lines)
  python-score: model.score(sources, targets)
flags:
  translate: [--to LANGUAGE, --format jsonl, --column NAME --format tsv, -i, -o, --encoding, --device, --nbest]
switches:
  translate: [--confidence, --alignment]
settings:
  - under: --config translation/tiny
    shown: [--data.train pairs.tsv, --monitor, --model.valid_beam, --model.test_beam]
results:
  scores: [loss, perplexity, accuracy, bleu, chrf, exact, cer]
  search: [text, log_prob, tokens, score, confidence, variance, words, alignment, nbest]
