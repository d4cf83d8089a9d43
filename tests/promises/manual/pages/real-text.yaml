# docs/real-text.md of release 0.2.0. Frozen: see ../breaks.yaml.
examples:
  markup: |
    $ echo 'Ein <b>roter Hund</b> spielt mit %s. ZWEI KINDER LACHEN' | lit-seq translate runs/de-en
    A <b>red dog</b> is playing with %s. TWO CHILDREN ARE LAUGHING
  glossary: |
    lit-seq translate runs/de-en --glossary terms.tsv < manual.de
  align: |
    lit-seq align runs/de-en -i test.de --target test.en
  python-align: model.align(sources, targets)
  python-attention: model.attention(source, target)
  pattern: SKU-\d+
flags:
  translate:
    - --sentences auto|split|keep
    - --protect false
    - --protect-pattern REGEX
    - --glossary FILE
    - --format jsonl
    - --prefix
switches:
  translate: [--alignment]
settings:
  - under: --config translation/tiny
    shown: [--data.source, --data.augment]
results:
  attention: [source, target, weights]
  carried-over:
    ["%s", "%1$d", "%(name)s", "{name}", "{{x}}", "${x}", "{ $x }", $NAME, <br/>, "&amp;", "https://example.org/a",
     www.example.org, me@example.org, 😀, 🇳🇬, "42", 12.03.2021, A380]
