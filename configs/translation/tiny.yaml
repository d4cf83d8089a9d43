# A small Transformer that is useful after minutes on a laptop. Equals the Python defaults.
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
        feed_forward: 320
        activation: swiglu
        positions: rotary
        dropout: 0.3
        dropout_warmup: 20
    head:
      class_path: lit_seq.Softmax
      init_args:
        samples: 600
    label_smoothing: 0.1
    optimizer:
      class_path: lit_seq.Muon
      init_args:
        lr: 0.012
        weight_decay: 0.1
        clip: 1.0
    schedule:
      class_path: lit_seq.Linear
      init_args:
        warmup: 0.05
        decay: 0.9
        passes: 40
data:
  class_path: lit_seq.ParallelDataModule
  init_args:
    tokenizer:
      class_path: lit_seq.SentencePiece
      init_args:
        size: null  # 4,000 pieces, or 8,000 for a large corpus
    batch_tokens: 2048
    max_length: 256
    augment: null  # 0.25, or 0 for a source of several columns
