# README.md of release 0.2.0. Frozen: see ../breaks.yaml.
examples:
  make: |
    make demo    # trains a translator and a language model on built-in text, offline, in about two minutes
    make test    # ruff, mypy and pytest
  commands: |
    lit-seq download multi30k
    lit-seq fit --config translation/tiny --data.train data/multi30k/train --data.valid data/multi30k/val \
                --data.source de --data.target en --trainer.max_time 00:00:05:00 --out runs/de-en
    lit-seq translate runs/de-en -i data/multi30k/test_2016_flickr.de -o test.en
    lit-seq compare test.en --reference data/multi30k/test_2016_flickr.en
  python: |
    from lightning import Trainer
    from lit_seq import ParallelDataModule, Translator

    data = ParallelDataModule(train="data/multi30k/train", valid="data/multi30k/val", source="de", target="en")
    model = Translator()
    Trainer(max_epochs=5).fit(model, data)
    model.translate(["Ein Hund läuft über die Wiese."])
  recipes: lit-seq recipes
commands:
  - pip install ".[serve]"
  - lit-seq serve runs/de-en
