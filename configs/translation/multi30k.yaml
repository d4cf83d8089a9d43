# Transformer-Tiny for tokenised Multi30k, in at most 90 minutes.
model:
  class_path: lit_seq.Translator
  init_args:
    network:
      class_path: lit_seq.Transformer
      init_args:
        dim: 128
        encoder_layers: 4
        decoder_layers: 4
        heads: 4
        feed_forward: 192
        activation: swiglu
        positions: rotary
        dropout: 0.3
        dropout_warmup: 20
    label_smoothing: 0.1
    head_start: false  # it pays in short runs, and has not been measured in one as long as this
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
        passes: 48
data:
  class_path: lit_seq.ParallelDataModule
  init_args:
    tokenizer:
      class_path: lit_seq.SentencePiece
      init_args:
        size: 6000
    batch_tokens: 2048
    max_length: 256
    augment: null  # 0.25, or 0 for a source of several columns
    bleu_tokenizer: none  # the text is already tokenised
trainer:
  max_time: "00:01:30:00"
