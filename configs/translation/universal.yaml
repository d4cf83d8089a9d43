# A Universal Transformer: one block, repeated until each token halts.
model:
  class_path: lit_seq.Translator
  init_args:
    network:
      class_path: lit_seq.UniversalTransformer
      init_args:
        dim: 128
        encoder_depth: 4
        decoder_depth: 3
        halting:  # null for a fixed depth
          class_path: lit_seq.Halting
          init_args:
            rule: accumulated
            threshold: 0.99
            cost: 0.01
        heads: 4
        feed_forward: 384
        dropout: 0.2
        dropout_warmup: 20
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
