# `make docs` copies the pages, and the files that they link to, into build/pages.
site_name: tfruns_py
docs_dir: build/pages
site_dir: build/site
strict: true
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false # the site loads nothing from other hosts
  features: [content.code.copy, navigation.footer, navigation.sections, search.highlight, toc.integrate]
  palette:
    - {media: "(prefers-color-scheme: light)", scheme: default, primary: blue grey}
    - {media: "(prefers-color-scheme: dark)", scheme: slate, primary: blue grey}
plugins: [search]
markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: {permalink: true}

nav:
  - Overview: README.md
  - docs/tutorial.md
  - Guides:
      - docs/guides/track.md
      - docs/guides/log.md
      - docs/guides/find.md
      - docs/guides/compare.md
      - docs/guides/tensorboard.md
      - docs/guides/paper.md
      - docs/guides/sweep.md
      - docs/guides/background.md
      - docs/guides/slurm.md
      - docs/guides/resume.md
      - docs/guides/evaluate.md
      - docs/guides/stale.md
      - docs/guides/manage.md
      - docs/guides/import.md
      - docs/guides/team.md
      - docs/guides/from-r.md
  - Reference:
      - docs/reference/glossary.md
      - Command line: docs/reference/cli.md
      - Python API: docs/reference/api.md
      - docs/reference/queries.md
      - docs/reference/board.md
      - docs/reference/results.md
      - docs/reference/runs.md
      - docs/reference/capture.md
      - docs/reference/printed.md
      - docs/reference/lineage.md
      - docs/reference/secrets.md
      - docs/reference/sweeps.md
      - docs/reference/isolation.md
      - docs/reference/resuming.md
      - docs/reference/storage.md
      - docs/reference/importing.md
      - docs/reference/reliability.md
      - docs/reference/performance.md
  - Project:
      - docs/architecture.md
      - CHANGELOG.md
