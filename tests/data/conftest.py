import pytest
from torch_geometric.data import Data

from graphgym_ext.data.convert import from_pyg
from graphgym_ext.data.task import as_task


@pytest.fixture(scope="session")
def corpus_of():
    """Makes a corpus from a list of graphs, or from the attributes of one."""

    def corpus_of(graphs=None, task="node", task_type="classification", **attributes):
        return as_task(from_pyg(graphs or Data(**attributes)), task, task_type)

    return corpus_of
