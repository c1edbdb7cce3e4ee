# `make docs` copies the pages to build/manual, and then builds the site from them.
site_name: raysearch
docs_dir: build/manual
site_dir: site
use_directory_urls: false
exclude_docs: |
  *.py
  __pycache__/

# A broken link, a missing anchor or a page that the navigation leaves out fails the build.
strict: true
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false  # it would be loaded from another host
  features: [content.code.copy, navigation.footer, navigation.sections, search.highlight]
  palette:
    - {media: "(prefers-color-scheme: light)", scheme: default, primary: blue grey}
    - {media: "(prefers-color-scheme: dark)", scheme: slate, primary: blue grey}
extra: {generator: false}
extra_css: [docs/site.css]

markdown_extensions:
  - pymdownx.highlight: {pygments_lang_class: true}
  - pymdownx.superfences
  - toc:
      permalink: true
      toc_depth: 3
      slugify: !!python/object/apply:pymdownx.slugs.slugify {kwds: {case: lower}}  # as git hosts do

nav:
  - Home: README.md
  - Tutorial: docs/tutorial.md
  - Concepts: docs/concepts.md
  - Questions and errors: docs/questions.md
  - Bring your code:
      - docs/how-to/tune-a-script.md
      - docs/how-to/draft-a-space.md
      - docs/how-to/tune-a-framework.md
      - docs/how-to/tune-a-hydra-project.md
      - docs/how-to/tune-an-optuna-objective.md
      - docs/how-to/run-a-wandb-sweep.md
      - docs/how-to/tune-a-gan.md
      - docs/how-to/tune-a-function.md
      - docs/how-to/tune-from-python.md
      - docs/how-to/write-a-trainable.md
  - Shape the search:
      - docs/how-to/search-loss-weights.md
      - docs/how-to/search-a-schedule.md
      - docs/how-to/pause-and-fork.md
      - docs/how-to/write-a-scheduler.md
  - Run a study:
      - docs/how-to/continue-a-study.md
      - docs/how-to/steer-a-study.md
      - docs/clusters.md
      - docs/how-to/run-on-slurm.md
  - Use the results:
      - docs/how-to/read-the-results.md
      - docs/how-to/confirm-a-winner.md
      - docs/how-to/export-a-model.md
  - Built-in models:
      - docs/how-to/tune-a-built-in-model.md
      - docs/models/adagan.md
      - docs/models/cyclegan.md
      - docs/models/raw_detector.md
      - docs/models/clip_classifier.md
      - docs/models/inputs.md
  - How it works:
      - docs/search-spaces.md
      - docs/search.md
      - docs/schedulers.md
      - docs/schedules.md
      - docs/metrics.md
      - docs/scores.md
      - docs/working-folder.md
      - docs/studies.md
      - docs/faults.md
      - docs/performance.md
  - Reference:
      - docs/reference/keys.md
      - docs/reference/commands.md
      - docs/reference/json.md
      - docs/reference/python.md
      - docs/reference/parameters.md
  - The project:
      - CHANGELOG.md
      - CONTRIBUTING.md
      - docs/architecture.md
      - benchmarks/README.md
