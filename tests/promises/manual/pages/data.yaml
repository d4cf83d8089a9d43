# docs/data.md of release 0.2.0. Frozen: see ../breaks.yaml.
examples:
  subwords: |
    lit-seq fit --config translation/tiny --data.train train --data.source de.bpe --data.target en.bpe --data.tokenizer Words
  summary: |
    Read        169,197 pairs from deu.txt.gz
    Columns     deu.txt.gz: 1 ('Hi.') → 2 ('Hallo!'); unused: none; no header
    Example     'Hi.' → 'Hallo!'
    Training    167,914 pairs; 9.7 → 10.4 tokens on average, 108 at most; 0.0% → 0.0% unknown
    Validation  1,283 pairs held out, since no validation data was given; 0.0% → 0.0% unknown
    Vocabulary  4,000 (SentencePiece)
  help: lit-seq fit --data.help ParallelDataModule
commands:
  - lit-seq download NAME
settings:
  - under: --config translation/tiny
    shown:
      - --data.max_length 80
      - --data.target_tokenizer Characters
      - --data.tokenizer.size 8000
      - --data.tokenizer.lowercase true
      - --data.tokenizer.file spm.model
      - "--data.tokenizer.marker '##'"
      - --data.batch_size 64
      - --data.last_batch drop
      - --data.batching Windows --data.batching.batches 12
      - --data.shuffle false
      - --data.truncate true
      - --data.train '[own.tsv, crawled.tsv]' --data.weights '[2, 0.5]'
      - --data.subword_dropout 0.1
      - --data.augment 0
      - --data.curriculum Competence
      - --data.bleu_tokenizer
  - under: --config translation/tiny
    shown:
      - --data.tokenizer Words --data.tokenizer.file vocab.txt
      - --data.tokenizer.unknown '[UNK]' --data.tokenizer.end '[SEP]'
      - --data.tokenizer.marker ''
      - --data.batching Buckets --data.batching.mantissa_bits 2
arguments:
  ParallelDataModule:
    [train, valid, seed, tokenizer, batch_tokens, batch_size, min_length, max_length, max_ratio, truncate, shuffle,
     batching, curriculum]
  LinesDataModule:
    [train, valid, seed, tokenizer, batch_tokens, batch_size, min_length, max_length, truncate, shuffle, batching,
     curriculum]
  BPTTDataModule: [train, valid, seed, tokenizer, bptt, batch_size]
  SentencePiece: [size, lowercase, file, marker]
  Words: [size, min_count, lowercase, file, marker, unknown, end]
  Characters: [size, min_count, lowercase, marker]
choices:
  SentencePiece.algorithm: [bpe, unigram]
  ParallelDataModule.last_batch: [keep, drop, refuse]
  LinesDataModule.last_batch: [keep, drop, refuse]
  ParallelDataModule.bleu_tokenizer: [zh, char, 13a, none]
corpora: [multi30k, multi30k-tok, ptb, wikitext-2, tinyshakespeare]
environment: [LIT_SEQ_MIRROR, LIT_SEQ_CACHE]
