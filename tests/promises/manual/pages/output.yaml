# docs/output.md of release 0.2.0. Frozen: see ../breaks.yaml.
examples:
  apostrophe: |
    words = table["word"].str.replace(r"^'(?='*\s*[-+=@])", "", regex=True)
  python-column: model.translate(table["sentence"])
flags:
  translate: [--column NAME]
  score: [--column NAME]
names: [mine, LanguageModel.surprisal]
