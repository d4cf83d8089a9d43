# One LSTM layer over words that is useful after minutes on a laptop. Equals the Python defaults.
model:
  class_path: lit_seq.LanguageModel
data:
  class_path: lit_seq.BPTTDataModule
