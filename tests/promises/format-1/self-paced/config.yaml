# The settings of this run, written by lit_seq.
model:
  class_path: lit_seq.SelfPacedTranslator
  init_args:
    network:
      class_path: lit_seq.Transformer
      init_args:
        dim: 8
        encoder_layers: 1
        decoder_layers: 1
        heads: 2
        feed_forward: 16
        activation: swiglu
        positions: rotary
        dropout: 0.1
        embedding_dropout: null
        attention_dropout: 0.0
        feed_forward_dropout: 0.0
        dropout_warmup: 0
        norms:
          class_path: lit_seq.Norms
          init_args:
            before: learned
            after: absent
            start: absent
            end: learned
        init: torch
    pacing:
      class_path: lit_seq.SelectivePacing
      init_args:
        consistency:
          class_path: lit_seq.Consistency
          init_args:
            weight: 2.0
            start: 8
            both: false
        review: 4
        overfit: 0.75
    embeddings:
      class_path: lit_seq.Embeddings
      init_args:
        shared: true
        scale: 1.0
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
        frequency_bias: true
    add_ons: []
    label_smoothing: 0.1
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
    valid_beam: 1
    test_beam: 5
    compile: false
