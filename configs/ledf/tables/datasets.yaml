# `ledf` splits have the sizes of the paper's Table 3. Other datasets keep their own splits.
# Bags of words are row-normalised; dense features are not.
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
      - [BlogCatalog, ledf, True]
      - [Texas, ledf, True]
      - [Wisconsin, ledf, True]
      - [Cornell, ledf, True]
      - [Chameleon, ledf, True]
      - [Squirrel, ledf, True]
      - [Digits, per-class, False]
      - [CSBM, per-class, False]
