# The settings of this run, written by lit_seq.
model:
  class_path: lit_seq.SentenceEmbedder
  init_args:
    network:
      class_path: lit_seq.Averaging
      init_args:
        dim: 8
        pooling: mean
        dropout: 0.0
    embeddings:
      class_path: lit_seq.Embeddings
      init_args:
        shared: true
        scale: 0.3
        word_dropout: 0.0
        max_norm: null
        norm_type: 2.0
        vectors: null
        target_vectors: null
        frozen: false
    margin: 0.4
    mega_batch: 20
    anneal: 50
    scramble: 0.0
    skip_unknown: true
    valid_similarity: null
    test_similarity: null
    optimizer:
      class_path: lit_seq.AdamW
      init_args:
        lr: 0.003
        weight_decay: 0.0
        clip: 1.0
        norm_type: 2.0
        betas:
        - 0.9
        - 0.98
        amsgrad: false
    schedule:
      class_path: lit_seq.Linear
      init_args:
        warmup: 0.05
        decay: 0.9
        passes: 10
