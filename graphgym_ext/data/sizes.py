"""The published sizes of the catalogue's datasets."""

NODES = {
    **{"Cora": 2708, "CiteSeer": 3327, "PubMed": 19717, "ACM": 3025, "CS": 18333, "MNIST": 2000},
    **{"Physics": 34493, "Computers": 13752, "Photo": 7650, "BlogCatalog": 5196, "Actor": 7600},
    **{"Texas": 183, "Wisconsin": 251, "Cornell": 183, "Chameleon": 2277, "Squirrel": 5201},
    **{"Chameleon_filtered": 890, "Squirrel_filtered": 2223, "Minesweeper": 10000, "Digits": 1797},
    **{"Roman-empire": 22662, "Amazon-ratings": 24492, "Tolokers": 11758, "Questions": 48921},
    **{"Arxiv2023": 46198, "ogbn-arxiv": 169343, "ogbl-collab": 235868, "PPI": 56944},
}
_TU = {
    **{"MUTAG": 188, "PROTEINS": 1113, "PROTEINS_full": 1113, "NCI1": 4110, "NCI109": 4127},
    **{"DD": 1178, "ENZYMES": 600, "IMDB-BINARY": 1000, "IMDB-MULTI": 1500, "COLLAB": 5000},
    **{"AIDS": 2000, "BZR": 405, "COX2": 467, "DHFR": 756, "Mutagenicity": 4337, "PTC_MR": 344},
    **{"REDDIT-BINARY": 2000, "REDDIT-MULTI-5K": 4999},
}
_MOLECULES = {
    **{"bace": 1513, "bbbp": 2039, "clintox": 1477, "esol": 1128, "freesolv": 642, "hiv": 41127},
    **{"lipo": 4200, "muv": 93087, "pcba": 437929, "sider": 1427, "tox21": 7831, "toxcast": 8576},
}
GRAPHS = {
    **{f"TU_{name}": count for name, count in _TU.items()},
    **{f"ogbg-mol{name}": count for name, count in _MOLECULES.items()},
    **{"Peptides-func": 15535, "Peptides-struct": 15535, "PascalVOC-SP": 11355, "COCO-SP": 123286},
    **{"PATTERN": 14000, "CLUSTER": 12000},
}
