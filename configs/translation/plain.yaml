# The textbook baseline: AdamW, constant dropout, float32, no head start and no augmentation.
model:
  class_path: lit_seq.Translator
  init_args:
    network:
      class_path: lit_seq.Transformer
      init_args:
        dim: 128
        encoder_layers: 3
        decoder_layers: 2
        heads: 4
        feed_forward: 512
        activation: relu
        positions: sinusoidal
        dropout: 0.1
        dropout_warmup: 0
    head:
      class_path: lit_seq.Softmax
      init_args:
        frequency_bias: false
        samples: null
    head_start: false
    label_smoothing: 0.1
    optimizer:
      class_path: lit_seq.AdamW
      init_args:
        lr: 0.003
        weight_decay: 0.01
        clip: 1.0
    schedule:
      class_path: lit_seq.InverseSqrt
      init_args:
        warmup_steps: 400
data:
  class_path: lit_seq.ParallelDataModule
  init_args:
    tokenizer:
      class_path: lit_seq.SentencePiece
      init_args:
        size: null  # 4,000 pieces, or 8,000 for a large corpus
    batch_tokens: 2048
    augment: 0.0
trainer:
  precision: 32-true
