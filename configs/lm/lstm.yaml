# The classic two-layer LSTM: SGD, clipping at 0.25, and the rate divided by four on a plateau.
model:
  class_path: lit_seq.LanguageModel
  init_args:
    network:
      class_path: lit_seq.LSTM
      init_args:
        dim: 200
        layers: 2
        dropout: 0.2
        dropout_warmup: 0
        norm: false
    embeddings:
      class_path: lit_seq.Embeddings
      init_args:
        scale: 0.82  # the spread of U(-0.1, 0.1)
    head:
      class_path: lit_seq.Softmax
      init_args:
        tied: true
        frequency_bias: false
        samples: null
    optimizer:
      class_path: lit_seq.SGD
      init_args:
        lr: 20.0
        weight_decay: 0.0
        clip: 0.25
        momentum: 0.0
    schedule:
      class_path: lit_seq.Plateau
      init_args:
        divisor: 4.0
data:
  class_path: lit_seq.BPTTDataModule
  init_args:
    tokenizer:
      class_path: lit_seq.Words
      init_args:
        size: 50000
    batch_size: 20
    bptt: 35
trainer:
  max_epochs: 40
