# `ledf` splits have the sizes of the paper's Table 3. Published splits stay for other datasets.
# Bags of words are row-normalised, except on BlogCatalog, where validation accuracy says not to.
lookup:
  - match: [dataset.name]
    set: [dataset.split_mode, dataset.normalize_features]
    rows:
      - [Cora, ledf, True]
      - [CiteSeer, ledf, True]
      - [PubMed, ledf, True]
      - [ACM, ledf, True]
      - [CS, ledf, True]
      - [Arxiv2023, ledf, False]
      - [MNIST, ledf, False]
      - [ogbn-arxiv, ledf, False]
      - [BlogCatalog, ledf, False]
      - [Texas, ledf, True]
      - [Wisconsin, ledf, True]
      - [Cornell, ledf, True]
      - [Chameleon, ledf, True]
      - [Squirrel, ledf, True]
  - match: [dataset.name]
    set: [dataset.split_mode, dataset.val_size, dataset.test_size]
    rows:
      - [Digits, per-class, 300, 0]
      - [CSBM, per-class, 300, 0]
