# `make docs` builds the manual into site/. Neither the build nor the site uses the network.
site_name: lit_seq
use_directory_urls: false  # so that site/index.html works without a web server
theme:
  name: readthedocs
  highlightjs: false  # it would be loaded from a CDN; Pygments highlights the code instead
  navigation_depth: 3
extra_css: [highlight.css, style.css]
hooks: [scripts/mkdocs_hooks.py]
markdown_extensions:
  - codehilite: {guess_lang: false}
  - toc: {permalink: true}
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

nav:
  - index.md
  - Tutorials:
      - tutorials/translator.md
      - tutorials/research-idea.md
      - tutorials/cluster.md
  - Prepare data:
      - how-to/data.md
      - how-to/cleaning.md
  - Train a translator:
      - how-to/auto.md
      - how-to/translation.md
      - how-to/few-pairs.md
      - how-to/self-paced.md
      - how-to/pretrained.md
      - how-to/strings.md
  - Use a translator:
      - how-to/decoding.md
      - how-to/real-text.md
      - how-to/documents.md
      - how-to/review.md
      - how-to/translators-week.md
      - how-to/serving.md
      - how-to/export.md
  - Other models:
      - how-to/language-models.md
      - how-to/language-model-methods.md
      - how-to/surprisal.md
      - how-to/embeddings.md
  - Run experiments:
      - how-to/runs.md
      - how-to/comparing.md
      - how-to/networks.md
      - how-to/optimization.md
      - how-to/extending.md
      - how-to/clusters.md
      - how-to/migrating.md
  - Explanation:
      - architecture.md
      - explanation/fast-training.md
      - explanation/noisy-data.md
      - explanation/distributed-training.md
      - benchmarks.md
  - Reference:
      - reference/commands.md
      - reference/python.md
      - reference/files.md
      - reference/output.md
      - reference/checkpoints.md
      - reference/platforms.md
  - Project:
      - CONTRIBUTING.md
      - CHANGELOG.md
