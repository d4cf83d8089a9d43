# docs/pretrained.md of release 0.2.0. Frozen: see ../breaks.yaml.
examples:
  use: |
    lit-seq score hf:distilbert/distilgpt2 --format tsv < sentences.txt
    lit-seq translate hf:google-t5/t5-small --source-prefix "translate English to German: " < test.en
    lit-seq translate hf:facebook/nllb-200-distilled-600M --source-language en --to yo < test.en
  fine-tune: |
    lit-seq fit --init_from hf:google-t5/t5-small --data.source_prefix "translate English to German: " \
                --data.train corpus/train --data.source en --data.target de --trainer.max_time 00:00:10:00 --out runs/t5
  python: |
    model = lit_seq.load("hf:google-t5/t5-small")
    model.network.lora = 16  # optional
    data = ParallelDataModule("corpus/train", source="en", target="de", source_prefix="translate English to German: ")
    Trainer(max_epochs=3).fit(model, data)
  distil: |
    lit-seq translate hf:google-t5/t5-small --source-prefix "translate English to German: " -i text.en -o generated.de
    lit-seq fit --config translation/tiny --data.train '[text.en, generated.de]' --data.valid '[valid.en, valid.de]' --out runs/student
  export: lit-seq export runs/t5 --to transformers --out exported/t5
commands:
  - pip install ".[transformers]"
flags:
  translate: [--source-prefix, --source-language, --to]
  export: [--to ctranslate2]
switches:
  score: [--stream]
settings:
  - under: --init_from hf:google-t5/t5-small
    shown:
      - --data.source
      - --data.target
      - --data.source_prefix
      - --data.both_ways
      - --data.pairs
      - --data.monolingual
      - --model.optimizer.lr
      - --model.network.lora
      - --model.network.dropout
      - --model.add_ons+=SelfPacing
      - --save_every
      - --extend_vocabulary true
