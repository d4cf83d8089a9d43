# A small Transformer that is useful after minutes on a laptop. Equals the Python defaults.
model:
  class_path: lit_seq.Translator
  init_args:
    network:
      class_path: lit_seq.Transformer
data:
  class_path: lit_seq.ParallelDataModule
