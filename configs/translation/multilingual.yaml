# One wider Transformer for several language pairs, which --data.pairs names.
model:
  class_path: lit_seq.Translator
  init_args:
    network:
      class_path: lit_seq.Transformer
      init_args:
        dim: 192
        encoder_layers: 3
        decoder_layers: 2
        heads: 6
        feed_forward: 512
        dropout: 0.2
        dropout_warmup: 20
    label_smoothing: 0.1
    optimizer:
      class_path: lit_seq.Muon
      init_args:
        lr: 0.01
        weight_decay: 0.1
data:
  class_path: lit_seq.ParallelDataModule
  init_args:
    temperature: 3.0
    tokenizer:
      class_path: lit_seq.SentencePiece
      init_args:
        size: 8000
    batch_tokens: 2048
