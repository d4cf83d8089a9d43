# The tiny Transformer for a few thousand pairs: both directions, and more to keep it from learning them by heart.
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
        dropout: 0.3
        dropout_warmup: 3
    add_ons:
      - class_path: lit_seq.Consistency
        init_args:
          start: 20
          most_tokens: 260000
      - class_path: lit_seq.DropoutCap
      - class_path: lit_seq.WeightDecayCap
      - class_path: lit_seq.SearchTuning
    label_smoothing: 0.1
    optimizer:
      class_path: lit_seq.Muon
      init_args:
        lr: 0.01
        weight_decay: 0.3
    schedule:
      class_path: lit_seq.Linear
      init_args:
        warmup: 0.02
        decay: 0.9
        passes: 100
data:
  class_path: lit_seq.ParallelDataModule
  init_args:
    both_ways: true
    tokenizer:
      class_path: lit_seq.SentencePiece
      init_args:
        size: null
    batch_tokens: 1536
