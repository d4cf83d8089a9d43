# The AWD-LSTM at a size, and with an optimizer, that pay within half an hour on a laptop.
model:
  class_path: lit_seq.LanguageModel
  init_args:
    network:
      class_path: lit_seq.AWDLSTM
      init_args:
        dim: 320
        layers: 1
        feed_forward: 384
        input_dropout: 0.4
        dropout: 0.2
        output_dropout: 0.4
        weight_dropout: 0.3
        activation_penalty: 0.0
        temporal_penalty: 1.0
        dropout_warmup: 8
        norm: true
    embeddings:
      class_path: lit_seq.Embeddings
      init_args:
        scale: 0.35
        word_dropout: 0.05
    head:
      class_path: lit_seq.Softmax
      init_args:
        tied: true
        samples: 1000
    optimizer:
      class_path: lit_seq.Muon
      init_args:
        lr: 0.018
        weight_decay: 0.07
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
