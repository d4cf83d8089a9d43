# Sentence vectors as the mean of subword vectors, useful after a minute on a laptop. Equals the Python defaults.
model:
  class_path: lit_seq.SentenceEmbedder
  init_args:
    network:
      class_path: lit_seq.Averaging
data:
  class_path: lit_seq.ParallelDataModule
  init_args:
    tokenizer:
      class_path: lit_seq.SentencePiece
      init_args:
        size: 8000
        lowercase: true
