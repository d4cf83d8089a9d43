# A Transformer of the usual base size, for millions of pairs on GPUs.
model:
  class_path: lit_seq.Translator
  init_args:
    network:
      class_path: lit_seq.Transformer
      init_args:
        dim: 512
        encoder_layers: 6
        decoder_layers: 6
        heads: 8
        feed_forward: 1408
        activation: swiglu
        positions: rotary
        dropout: 0.2
        dropout_warmup: 10
    label_smoothing: 0.1
    optimizer:
      class_path: lit_seq.Muon
      init_args:
        lr: 0.002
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
        size: 32000
    batch_tokens: 16384
    max_length: 256
    augment: null  # 0.25, or 0 for a source of several columns
trainer:
  precision: bf16-mixed
