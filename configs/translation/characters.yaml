# Words or short strings, character by character: pronunciation, inflection, transliteration.
monitor: val_exact
model:
  class_path: lit_seq.Translator
  init_args:
    network:
      class_path: lit_seq.Transformer
      init_args:
        dim: 128
        encoder_layers: 2
        decoder_layers: 2
        heads: 4
        feed_forward: 256
        dropout: 0.2
        dropout_warmup: 10
    sentences: keep
    case: keep
    label_smoothing: 0.1
    optimizer:
      class_path: lit_seq.Muon
      init_args:
        lr: 0.006
        weight_decay: 0.1
    schedule:
      class_path: lit_seq.Linear
      init_args:
        warmup: 0.05
        decay: 0.9
        passes: 100
data:
  class_path: lit_seq.ParallelDataModule
  init_args:
    tokenizer:
      class_path: lit_seq.Characters
    batch_tokens: 1024
    augment: 0.0
