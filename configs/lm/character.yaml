# Two LSTM layers over characters, for raw text of any kind.
model:
  class_path: lit_seq.LanguageModel
  init_args:
    network:
      class_path: lit_seq.LSTM
      init_args:
        dim: 256
        layers: 2
        dropout: 0.25
        dropout_warmup: 12
    embeddings:
      class_path: lit_seq.Embeddings
      init_args:
        scale: 0.5
    head:
      class_path: lit_seq.Softmax
      init_args:
        tied: true
        samples: null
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
  class_path: lit_seq.BPTTDataModule
  init_args:
    tokenizer:
      class_path: lit_seq.Characters
    batch_size: 32
    bptt: 128
