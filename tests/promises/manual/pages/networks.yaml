# docs/networks.md of release 0.2.0. Frozen: see ../breaks.yaml.
examples:
  vaswani: |
    norms = lit_seq.Norms(before="absent", after="learned", end="absent")
    lit_seq.Transformer(512, 6, 6, 8, 2048, "relu", "sinusoidal", dropout=0.1, dropout_warmup=0, norms=norms)
  help: lit-seq fit --config translation/tiny --model.network.help Transformer
settings:
  - under: --config translation/tiny
    shown:
      - --model.network.positions learned
      - --model.head_start false
      - --model.embeddings.shared
      - --model.head.tied
      - --model.embeddings.max_norm
      - --model.embeddings.norm_type
      - --model.embeddings.vectors
      - --model.embeddings.target_vectors
      - --model.embeddings.frozen
      - --model.embeddings.word_dropout
  - under: --config translation/universal
    shown:
      - --model.network.halting null
  - under: --config translation/universal
    shown:
      - --model.network.halting.rule
      - --model.network.halting.threshold
      - --model.network.halting.cost
arguments:
  Transformer:
    [dim, heads, feed_forward, encoder_layers, decoder_layers, dropout, embedding_dropout, attention_dropout,
     feed_forward_dropout, dropout_warmup]
  UniversalTransformer: [encoder_depth, decoder_depth]
choices:
  Transformer.positions: [rotary, sinusoidal, none, learned]
  Transformer.activation: [swiglu, relu, gelu, softplus]
  Transformer.init: [torch, normal, xavier_uniform, xavier_normal, kaiming_uniform, kaiming_normal, orthogonal]
  Norms.before: [absent, fixed, learned]
  Norms.after: [absent, fixed, learned]
  Norms.start: [absent, fixed, learned]
  Norms.end: [absent, fixed, learned]
  Embeddings.shared: [true, false]
  Softmax.tied: [true, false, source]
  Halting.rule: [accumulated, basic]
recipes: [translation/universal]
results:
  halting: [ponder, source_depth, target_depth]
  score: [depths]
