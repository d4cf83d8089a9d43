# The settings of this run, written by lit_seq.
model:
  class_path: lit_seq.LanguageModel
  init_args:
    network:
      class_path: lit_seq.LSTM
      init_args:
        dim: 8
        layers: 1
        hidden: null
        dropout: 0.1
        dropout_warmup: 0
        norm: true
    embeddings:
      class_path: lit_seq.Embeddings
      init_args:
        shared: true
        scale: 0.5
        word_dropout: 0.0
        max_norm: null
        norm_type: 2.0
        vectors: null
        target_vectors: null
        frozen: false
    head:
      class_path: lit_seq.Softmax
      init_args:
        tied: true
    add_ons: []
    label_smoothing: 0.0
    optimizer:
      class_path: lit_seq.Muon
      init_args:
        lr: 0.012
        weight_decay: 0.1
        clip: 1.0
        norm_type: 2.0
        momentum: 0.9
        betas:
        - 0.9
        - 0.98
    schedule:
      class_path: lit_seq.Linear
      init_args:
        warmup: 0.05
        decay: 0.9
        passes: 40
    adaptations: []
    compile: false
