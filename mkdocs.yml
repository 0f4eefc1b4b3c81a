# `make docs` builds this into site/. It needs no network, and nor do the built pages.
site_name: phylojax
site_description: Differentiable phylogenetics on JAX
use_directory_urls: false # so that the pages open from disk

theme:
  name: readthedocs
  highlightjs: false # it would come from the network; Pygments colours the code
  navigation_depth: 2
extra_css: [_mkdocs/style.css]

hooks: [docs/_mkdocs/links.py]
exclude_docs: |
  /_mkdocs/*.py
  __pycache__/
not_in_nav: /repository/

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - pymdownx.highlight: { noclasses: true }
  - pymdownx.superfences
  - toc: { permalink: "#" }

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_style: google
            extensions: [docs/_mkdocs/fields.py]
            docstring_section_style: list
            filters: ["!^_", "^__call__$", "!^(pytree_|tree_(un)?flatten$)"]
            heading_level: 3
            inherited_members: true
            merge_init_into_class: true
            separate_signature: true
            line_length: 90
            show_bases: false
            show_if_no_docstring: true
            show_root_heading: true
            show_source: false

nav:
  - phylojax: index.md
  - Start:
      - Getting started: getting-started.md
      - Examples: examples.md
      - The command line: command-line.md
      - Coming from other programs: other-programs.md
  - Data:
      - Alignments and trees: alignments-and-trees.md
      - File formats: file-formats.md
      - Other libraries: other-libraries.md
  - Models:
      - Models: models.md
      - Proteins: proteins.md
      - Codon models: codons.md
      - Mixtures, branches and sites: mixtures.md
      - Partitions: partitions.md
      - Errors, hidden states and uncertain data: tips.md
      - Transition matrices and epochs: transitions.md
      - The likelihood: likelihood.md
      - Many families: batches.md
  - Maximum likelihood:
      - Fitting: fitting.md
      - Tree search: search.md
      - Analyses after a fit: analyses.md
      - Tests of selection: selection.md
      - Placement: placement.md
  - Bayesian inference:
      - Bayesian models in numpyro: bayes.md
      - Sampling trees: sampling.md
      - Variational inference: variational.md
      - Dating: dating.md
      - Fossils: fossils.md
      - Phylogeography: phylogeography.md
      - Time trees: timetrees.md
      - Continuous traits: continuous-traits.md
  - Recursions and sequences:
      - Recursions on trees: tree-recursions.md
      - Dynamic programming: dynamic-programming.md
      - Pairwise alignment: pairwise-alignment.md
      - Hidden Markov models: hmm.md
      - Local assembly: assembly.md
  - Accuracy and performance:
      - Numerical conventions: conventions.md
      - Precision, memory and hardware: hardware.md
      - Speed: speed.md
      - Limits: limits.md
  - API reference:
      - Data and files: reference/data.md
      - Models: reference/models.md
      - Likelihoods: reference/likelihood.md
      - Analyses: reference/analyses.md
      - phylojax.bayes: reference/bayes.md
      - phylojax.dp: reference/dp.md
      - phylojax.plot: reference/plot.md
  - Changing phylojax:
      - Architecture: architecture.md
      - Development: development.md
