# The tiny Transformer, with each token weighted by the model's Monte Carlo dropout confidence.
model:
  class_path: lit_seq.SelfPacedTranslator
data:
  class_path: lit_seq.ParallelDataModule
