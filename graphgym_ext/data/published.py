"""Published graphs that PyG has no class for."""

import zipfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from torch_geometric.data import Data, InMemoryDataset, download_url
from torch_geometric.utils import to_undirected

from graphgym_ext.data.arrays import load_pt
from graphgym_ext.data.corpus import PARTS


def _acm(path: Path) -> Data:
    """Papers that share an author (Wang et al. 2019, as packaged with AM-GCN)."""
    with zipfile.ZipFile(path) as archive:
        x, y, edges = (
            torch.from_numpy(np.loadtxt(archive.open(f"acm/acm{name}"), dtype=np.float32))
            for name in (".feature", ".label", "_PAP.edge")
        )
    return Data(x=x, y=y.long(), edge_index=to_undirected(edges.long().T, num_nodes=len(x)))


def _mnist(path: Path) -> Data:
    """2,000 digits (Lin et al. 2022). Nine neighbours come nearest to LEDF-GNN's edge count."""
    from scipy.io import loadmat
    from sklearn.neighbors import kneighbors_graph

    content = loadmat(path)
    x = max(content["X"].flat, key=np.size).astype(np.float64)
    y = content["truth"].ravel().astype(np.int64)
    edges = torch.from_numpy(np.stack(kneighbors_graph(x, 9).nonzero())).long()
    return Data(
        x=torch.from_numpy(x).float(),
        y=torch.from_numpy(y - y.min()),
        edge_index=to_undirected(edges, num_nodes=len(x)),
    )


def _arxiv_2023(path: Path) -> Data:
    """arXiv papers of 2023 (He et al. 2024)."""
    graph = load_pt(path)
    return Data(x=graph.x, y=graph.y.flatten(), edge_index=graph.edge_index)


def _filtered(path: Path) -> Data:
    """Wikipedia pages without their duplicates (Platonov et al. 2023)."""
    with np.load(path, allow_pickle=False) as content:
        arrays = {key: torch.from_numpy(value) for key, value in content.items()}
    x = arrays["node_features"]
    return Data(
        x=x,
        y=arrays["node_labels"],
        edge_index=to_undirected(arrays["edges"].T, num_nodes=len(x)),
        **{f"{part}_mask": arrays[f"{part}_masks"].T for part in PARTS},
    )


_PLATONOV = "yandex-research/heterophilous-graphs/raw/main/data"
# The first release took this larger graph for the paper's.
_OTHER_ARXIV = "XiaoxinHe/tape_arxiv_2023/raw/main/dataset/arxiv_2023/geometric_data_processed.pt"
_SOURCES: dict[str, tuple[str, Callable[[Path], Data]]] = {
    "ACM": ("zhumeiqiBUPT/AM-GCN/raw/master/data/acm.zip", _acm),
    "MNIST": ("AllminerLab/Code-for-UIMC-master/raw/main/data/MNIST.mat", _mnist),
    "Arxiv2023": ("XiaoxinHe/TAPE/raw/main/dataset/arxiv_2023/graph.pt", _arxiv_2023),
    "chameleon_filtered": (f"{_PLATONOV}/chameleon_filtered.npz", _filtered),
    "squirrel_filtered": (f"{_PLATONOV}/squirrel_filtered.npz", _filtered),
}


class PublishedGraph(InMemoryDataset):
    """One of the graphs above, kept in ``<root>/<name>`` as PyG keeps its own."""

    def __init__(
        self, root: str, name: str, force_reload: bool = False, first_release: bool = False
    ) -> None:
        self.address, self.read = _SOURCES[name]
        self.file = "graph.pt"
        if name == "Arxiv2023":
            self.address = _OTHER_ARXIV if first_release else self.address
            self.file = self.file if first_release else "tape.pt"
        super().__init__(str(Path(root, name)), force_reload=force_reload)
        self.load(self.processed_paths[0])

    @property
    def raw_file_names(self) -> str:
        return Path(self.address).name

    @property
    def processed_file_names(self) -> str:
        return self.file

    def download(self) -> None:
        download_url(f"https://github.com/{self.address}", self.raw_dir)

    def process(self) -> None:
        self.save([self.read(Path(self.raw_paths[0]))], self.processed_paths[0])
