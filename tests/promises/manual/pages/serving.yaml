# docs/serving.md of release 0.2.0. Frozen: see ../breaks.yaml.
examples:
  serve: |
    lit-seq serve runs/de-en runs/en-de
  request: |
    curl http://127.0.0.1:5000/translate -d q="Ein Hund läuft." -d source=de -d target=en
  python: lit_seq.serve([model])
commands:
  - pip install ".[serve]"
flags:
  serve:
    [--host 0.0.0.0, --port, --api-key KEY, --source-language, --to, --source-prefix, --beam, --device,
     --max-characters N, --max-waiting N]
environment: [LIT_SEQ_API_KEY]
results:
  routes: [/translate, /languages, /health]
  request: [q, source, target, format, alternatives, api_key, confidence]
  answer: [translatedText, alternatives, words]
  language: [code, name, targets]
