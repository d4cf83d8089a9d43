# A wider LSTM layer over words, for a million words or more and half an hour on a laptop.
model:
  class_path: lit_seq.LanguageModel
  init_args:
    network:
      class_path: lit_seq.LSTM
      init_args:
        dim: 384
        layers: 1
        dropout: 0.4
        dropout_warmup: 10
    embeddings:
      class_path: lit_seq.Embeddings
      init_args:
        scale: 0.5
    head:
      class_path: lit_seq.Softmax
      init_args:
        tied: true
        samples: 1000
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
  class_path: lit_seq.BPTTDataModule
  init_args:
    tokenizer:
      class_path: lit_seq.Words
      init_args:
        size: 50000
    batch_size: 64
    bptt: 32
