# docs/surprisal.md of release 0.2.0. Frozen: see ../breaks.yaml.
examples:
  surprisal: |
    lit-seq score MODEL -i stimuli.csv --column sentence --trailing-space -o surprisal.csv
  python-surprisal: |
    rows = model.surprisal(stimuli, column="sentence", trailing_space=True)  # a data frame gives a data frame
  minimal-pairs: |
    lit-seq minimal-pairs MODEL -i blimp.jsonl --group UID
  score: |
    lit-seq score MODEL -i sentences.txt
  python-minimal-pairs: model.minimal_pairs(table, good, bad, group)
  python-score: model.score(lines)
  per-sentence: --per sentence
flags:
  score: [--column, --format tsv, --format csv]
  minimal-pairs: [--good, --bad]
switches:
  score: [--trailing-space, --stream]
arguments:
  LanguageModel.score: [stream]
results:
  word: [line, position, word, surprisal, entropy, entropy_reduction, unknown]
  sentence: [words, surprisal, log_prob, unknown]
  minimal-pairs: [pairs, correct, accuracy, ties, unknown]
  score: [log_prob, tokens, token_log_probs, token_texts, token_unknown]
