# docs/language-model-methods.md of release 0.2.0. Frozen: see ../breaks.yaml.
examples:
  composed: |
    lit-seq fit --config lm/tiny --data.train train.txt --model.embeddings ComposedEmbeddings
  outliers: |
    lit-seq fit --init_from runs/lm --data.train train.txt --data.random_windows true --data.bptt 70 \
                --model.add_ons+=OutlierExposure --model.add_ons.text other.txt --out runs/exposed
    lit-seq test --ckpt_path runs/exposed --data.test test.txt --data.outliers strange.txt
    lit-seq score runs/exposed -i lines.txt --anomaly
  tagging: |
    lit-seq fit --config lm/tiny --data.train text.txt --model.add_ons+=Tagging \
                --model.add_ons.train train.conllu --model.add_ons.valid dev.conllu --model.add_ons.test test.conllu
  adaptations: |
    lit-seq test --ckpt_path runs/lm --data.test test.txt --model.adaptations '[NeuralCache, DynamicEvaluation]'
  python-vectors: model.embeddings.of_words(words)
  python-tag: model.tag(lines)
settings:
  - under: --config lm/tiny --model.embeddings ComposedEmbeddings --model.add_ons+=OutlierExposure
    shown:
      - --model.head AdaptiveSoftmax
      - --model.embeddings.morphemes FILE
      - --model.add_ons.valid
      - --data.outliers
  - under: --config lm/tiny
    shown:
      - --model.add_ons+=SyntheticGradients
arguments:
  AdaptiveSoftmax: [cutoffs]
  OutlierExposure: [text, toward]
  BPTTDataModule: [random_windows]
  Tagging: [column]
  SyntheticGradients: [scale]
  NeuralCache: [size]
  DynamicEvaluation: [length]
choices:
  ComposedEmbeddings.compose: [sum, cnn]
  OutlierExposure.toward: [uniform, base_rates]
results:
  anomaly: [nll, uniformity]
  detection: [auroc, aupr, fpr90]
  exposure: [val_exposure]
  tagging: [tag_accuracy, tag_loss]
  adaptations: [test_perplexity/cache, test_perplexity/dynamic]
