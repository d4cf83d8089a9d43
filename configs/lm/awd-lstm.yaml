# The AWD-LSTM at its published size for Penn Treebank. It needs hours on a GPU.
model:
  class_path: lit_seq.LanguageModel
  init_args:
    network:
      class_path: lit_seq.AWDLSTM
      init_args:
        dim: 400
        layers: 3
        hidden: 1150
        input_dropout: 0.4
        dropout: 0.25
        output_dropout: 0.4
        weight_dropout: 0.5
        activation_penalty: 2.0
        temporal_penalty: 1.0
        dropout_warmup: 0
        norm: false
    embeddings:
      class_path: lit_seq.Embeddings
      init_args:
        scale: 1.15  # the spread of U(-0.1, 0.1)
        word_dropout: 0.1
    head:
      class_path: lit_seq.Softmax
      init_args:
        tied: true
        frequency_bias: false
        samples: null
    optimizer:
      class_path: lit_seq.SGD
      init_args:
        lr: 30.0
        weight_decay: 1.2e-6
        clip: 0.25
        momentum: 0.0
    schedule:
      class_path: lit_seq.Linear
      init_args:
        warmup: 0.0
        decay: 0.0
data:
  class_path: lit_seq.BPTTDataModule
  init_args:
    tokenizer:
      class_path: lit_seq.Words
      init_args:
        size: 50000
    batch_size: 20
    bptt: 70
    variable_bptt: true
trainer:
  max_epochs: 500
  callbacks:
    - class_path: lit_seq.AveragedSGD
      init_args:
        patience: 5
