# Sentence vectors from a BiLSTM, which sees word order and takes much longer to train.
model:
  class_path: lit_seq.SentenceEmbedder
  init_args:
    network:
      class_path: lit_seq.BiLSTM
    scramble: 0.3
data:
  class_path: lit_seq.ParallelDataModule
  init_args:
    tokenizer:
      class_path: lit_seq.SentencePiece
      init_args:
        size: 8000
        lowercase: true
