# docs/self-paced.md of release 0.2.0. Frozen: see ../breaks.yaml.
examples:
  train: |
    lit-seq fit --config translation/self-paced --data.train corpus/train --data.source de --data.target en --out runs/paced
  python-language-model: LanguageModel(add_ons=[SelfPacing()])
settings:
  - under: --config translation/self-paced
    shown:
      - --model.pacing.review
      - --model.pacing.overfit
      - --model.pacing.consistency
      - --model.pacing.consistency.weight
      - --model.pacing.consistency.start
      - --model.pacing.consistency.both
  - under: --config translation/self-paced
    shown:
      - --model.pacing SelfPacing
      - --model.pacing.variant
      - --model.pacing.samples
      - --model.pacing.exponent
      - --model.pacing.level
      - --model.pacing.normalize
      - --model.pacing.average
      - --model.pacing.reuse
      - --model.pacing.refresh
      - --data.curriculum Competence
      - --model.add_ons+=Consistency
names: [SelfPacedTranslator]
arguments:
  Competence: [start, steps]
choices:
  SelectivePacing.review: [null]
  SelectivePacing.overfit: [null]
  SelectivePacing.consistency: [null]
  SelfPacing.variant: [prob, logratio, paper]
  SelfPacing.level: [both, token, sentence]
  SelfPacing.average: [sentence, token]
  Competence.difficulty: [length, rarity]
results:
  selective: [trusted, divergence]
  weights: [weight_min, weight_max, weight_sd]
