site_name: skdce
site_description: Distributional counterfactual explanations for scikit-learn
docs_dir: docs
site_dir: .site
strict: true
theme:
  name: readthedocs
  highlightjs: false
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_style: numpy
            docstring_section_style: list
            heading_level: 3
            show_root_heading: true
            show_source: false
            show_bases: false
            filters: ["!^_"]
nav:
  - index.md
  - recipes.md
  - Reference:
      - targets.md
      - prices.md
      - tables.md
      - rows.md
      - models.md
      - retraining.md
      - certificate.md
      - explanations.md
      - shift.md
      - glossary.md
      - api.md
  - Background:
      - method.md
      - performance.md
      - paper.md
      - architecture.md
