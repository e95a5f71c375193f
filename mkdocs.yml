site_name: rulesight
strict: true
theme:
  name: mkdocs
  highlightjs: false  # It would come from the network.
use_directory_urls: false  # The built site then opens from a folder too.
exclude_docs: |
  *.py
  __pycache__
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn
nav:
  - Home: index.md
  - Getting started: [installing.md, tutorial.md, napari.md, python.md, questions.md, troubleshooting.md, glossary.md]
  - How to: [find.md, segment.md, teaching.md, rules.md, report.md, measuring.md, classes.md, experiments.md, tracks.md, batches.md, exports.md]
  - Method: [method.md, ready-model.md, learners.md, embeddings.md, architecture.md]
  - Benchmarks:
    - benchmarks.md
    - benchmarks/find.md
    - benchmarks/training.md
    - benchmarks/batches.md
    - benchmarks/measuring.md
    - benchmarks/doses.md
    - benchmarks/tracks.md
    - benchmarks/other-tasks.md
  - Reference: [inputs.md, results.md, training.md, own-rules.md, reference.md]
  - Other tasks: [fewshot.md, enhance.md, locate.md, forecast.md, photos.md]
