# docs/language-models.md of release 0.2.0. Frozen: see ../breaks.yaml.
examples:
  train: |
    lit-seq fit --config lm/tiny --data.train train.txt --data.valid valid.txt --trainer.max_time 00:00:05:00 --out runs/lm
    lit-seq test --ckpt_path runs/lm --data.test test.txt
  python: |
    from lightning import Trainer
    from lit_seq import BPTTDataModule, LanguageModel

    model = LanguageModel()
    Trainer(max_epochs=5).fit(model, BPTTDataModule(train="train.txt", valid="valid.txt"))
    model.generate("the company said", seed=1)
  generate: |
    lit-seq generate runs/lm --prompt "the company said" --top-p 0.9 --seed 1
flags:
  generate: [--max-tokens N, --temperature X, --top-k N, --top-p X, --seed N]
switches:
  generate: [--greedy]
settings:
  - under: --config lm/tiny
    shown:
      - --model.network Elman --model.network.layers 2
      - --data LinesDataModule
      - --data.tokenizer SentencePiece
      - --model.embeddings ComposedEmbeddings
      - --model.network.init orthogonal
      - --model.head.tied false
      - --model.sample_prompt
  - under: --config lm/tiny
    shown:
      - --model.head AdaptiveSoftmax
      - --data.lexicon FILE
names: [Characters, Words, AWDLSTM, QRNN, RelationalMemory]
arguments:
  LSTM: [dropout_warmup]
  GRU: [dropout_warmup]
  CausalTransformer: [context]
  BPTTDataModule:
    [batch_size, bptt, random_offset, variable_bptt, random_windows, stride, valid_batch_size, test_batch_size]
  LanguageModel.generate: [max_tokens, temperature, top_k, top_p, seed]
recipes:
  [lm/tiny, lm/small, lm/gru, lm/character, lm/lstm, lm/awd-lstm, lm/awd-lstm-small, lm/qrnn, lm/relational,
   lm/transformer]
results:
  scores: [loss, perplexity, accuracy, tokens]
  characters: [bits_per_character, word_perplexity, lexicon_perplexity, unlisted_words]
