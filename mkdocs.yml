site_name: wellposed
theme: readthedocs
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            heading_level: 3
markdown_extensions:
  - pymdownx.superfences
  - pymdownx.snippets:
      check_paths: true
validation:
  omitted_files: warn
  anchors: warn
nav:
  - index.md
  - Tutorials:
      - tutorials/scientist.md
      - tutorials/microscopist.md
      - tutorials/validator.md
      - tutorials/researcher.md
  - Use:
      - usage.md
      - trust.md
      - cameras.md
      - microscopes.md
      - scans.md
      - cones.md
      - conventions.md
      - formats.md
      - volumes.md
      - clusters.md
      - audit.md
      - interop.md
  - Train:
      - training.md
      - networks.md
      - adversarial.md
      - models.md
  - Background:
      - choices.md
      - priors.md
      - guarantees.md
      - architecture.md
  - Figures:
      - benchmarks.md
      - reproduced.md
      - reproduced-stability.md
  - api.md
  - Changelog: changelog.md
