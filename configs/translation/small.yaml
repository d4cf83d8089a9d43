# A wider, deeper Transformer, for 100,000 pairs or more and hours on a CPU or minutes on a GPU.
model:
  class_path: lit_seq.Translator
  init_args:
    network:
      class_path: lit_seq.Transformer
      init_args:
        dim: 256
        encoder_layers: 4
        decoder_layers: 3
        heads: 4
        feed_forward: 704
        activation: swiglu
        positions: rotary
        dropout: 0.3
        dropout_warmup: 20
    label_smoothing: 0.1
    optimizer:
      class_path: lit_seq.Muon
      init_args:
        lr: 0.006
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
        size: 8000
    batch_tokens: 4096
    max_length: 256
    augment: null  # 0.25, or 0 for a source of several columns
