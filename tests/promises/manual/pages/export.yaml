# docs/export.md of release 0.2.0. Frozen: see ../breaks.yaml.
examples:
  ctranslate2: |
    lit-seq export runs/de-en --to ctranslate2 --out exported/de-en --quantization int8
    lit-seq translate exported/de-en < test.de > test.en
  python-ctranslate2: |
    import ctranslate2, sentencepiece

    source, target = (sentencepiece.SentencePieceProcessor(f"exported/de-en/{side}.model") for side in ("source", "target"))
    (result,) = ctranslate2.Translator("exported/de-en").translate_batch([source.encode("Ein Hund.", out_type=str)])
    print(target.decode_pieces(result.hypotheses[0]))
  export: lit-seq export MODEL --to FORM --out DIR
  python-export: lit_seq.export(model, folder, to)
  info: lit-seq info MODEL
  python-info: lit_seq.info(model)
  python-load: lit_seq.load(folder)
commands:
  - pip install ".[ctranslate2]"
flags:
  export: [--to checkpoint, --to ctranslate2, --to transformers, --to tokenizers, --quantization float32]
  translate: [--no-repeat]
names: [Transformer, CausalTransformer, Softmax]
arguments:
  CausalTransformer: [context]
  SentencePiece: [lowercase, marker]
recipes: [translation/tiny, translation/small, translation/base]
results:
  tokenizers: [README.md, source.vocab, target.vocab, source.model, target.model]
