site_name: glmform
site_description: Generalised linear models from R's formulas, with R's numbers
use_directory_urls: false
exclude_docs: |
  *.py
  __pycache__/

theme:
  name: readthedocs
  navigation_depth: 2

nav:
  - Start:
      - index.md
      - tutorial.md
      - coming-from-r.md
      - coming-from-statsmodels.md
  - Fitting:
      - data.md
      - formulas.md
      - families.md
      - overdispersion.md
      - hard-fits.md
      - large-data.md
  - Model classes:
      - model-classes.md
      - random-effects.md
      - smooths.md
      - fixed-effects.md
      - regularization.md
      - categorical-responses.md
      - zeros-and-dispersion.md
      - study-designs.md
  - Using a fit:
      - tests.md
      - diagnostics.md
      - prediction.md
      - validation.md
      - effects.md
      - plots.md
      - tables.md
      - rating-and-sql.md
      - saving.md
  - Reference:
      - reference.md
      - performance.md
      - architecture.md
      - development.md

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - toc:
      permalink: true

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            filters: ["!^_"]
            heading_level: 3
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_full_path: false
            show_root_heading: true
            show_source: false
            docstring_options:
              returns_multiple_items: false
