# docs/embeddings.md of release 0.2.0. Frozen: see ../breaks.yaml.
examples:
  commands: |
    lit-seq fit --config embedding/average --data.train corpus/train --data.source en --data.target de \
                --trainer.max_time 00:00:02:00 --out runs/vectors
    lit-seq embed runs/vectors -i sentences.txt -o vectors.npy
    lit-seq mine runs/vectors english.txt german.txt -o pairs.tsv
  python: |
    from lightning import Trainer
    from lit_seq import ParallelDataModule, SentenceEmbedder

    model = SentenceEmbedder()
    Trainer(max_epochs=5).fit(model, ParallelDataModule(train="corpus/train", source="en", target="de"))
    dog, hund = model.embed(["A dog runs.", "Ein Hund rennt."])
    print(dog @ hund)
  test: |
    lit-seq test --ckpt_path runs/vectors --data.test tatoeba.deu-eng --data.source eng --data.target deu \
                 --model.test_similarity sts-test.csv
  python-mine: lit_seq.mine(model, sources, targets)
flags:
  embed: [--side target]
  mine: [--neighbours, --threshold]
settings:
  - under: --config embedding/lstm
    shown:
      - --model.network
      - --data.tokenizer
      - --data.target_tokenizer
      - --model.embeddings.shared
      - --model.skip_unknown
      - --model.scramble
      - --model.margin
      - --model.mega_batch
      - --model.anneal
      - --model.valid_similarity
      - --model.test_similarity
      - --data.batch_tokens
      - --data.max_length
names: [SentenceEncoder, SentencePiece, Words, CharacterNGrams]
arguments:
  Averaging: [dim, pooling, dropout]
  BiLSTM: [dim, pooling, dropout]
choices:
  Averaging.pooling: [mean, max]
  BiLSTM.pooling: [mean, max]
recipes: [embedding/lstm]
results:
  scores: [loss, retrieval, pearson, spearman]
  metrics: [tokens]
  similarity: [sentence1, sentence2, score]
