# Chooses the network, the vocabulary and the rest from the corpus, the budget and the machine. Start here.
# The choices are made as `lit-seq fit` starts, by lit_seq/translation/auto_rule.py, and not by this file.
model:
  class_path: lit_seq.Translator
data:
  class_path: lit_seq.ParallelDataModule
trainer:
  callbacks:
    - class_path: lit_seq.Advice
