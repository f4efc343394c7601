"""Runs that cannot bear a verdict are flagged beside it, in the terminal and on the page."""

from pathlib import Path

import pytest

LEARNS = "csbm.nodes", 300, "csbm.signal", 3, "csbm.homophily", 0.9, "optim.max_epoch", 60
LAYERS = "gnn.layer_type layer [gcnconv,sageconv]"


@pytest.fixture
def said(command, grid_args):
    def said(rows, *keys):
        args = [word for word in grid_args(rows, "--repeat", 3, *keys) if word != "--no-report"]
        done = command(*args)
        assert done.code == 0, done.err
        page = Path("results/base_grid_g/report.html").read_text()
        return done.out[done.out.index(", against ") :], page[
            page.index('class="finding') : page.index('id="results"')
        ]

    return said


def test_sound_runs_get_no_flag(said):
    terminal, page = said(LAYERS, *LEARNS, "optim.base_lr", 0.05)
    assert "!" not in terminal and "<mark>" not in page
    assert "constant predictor</th>" in page and ">33.33<" in page


@pytest.mark.parametrize(
    ("rows", "keys", "flag"),
    [
        (LAYERS, ("csbm.signal", 0, "csbm.homophily", 0.33), "does not clearly beat a constant"),
        (
            LAYERS,
            ("metric_best", "loss", "optim.max_epoch", 8),
            "still improving at its last epochs in 3 of 3",
        ),
        (LAYERS, ("model.budget", 60, "gnn.layers_mp", 1), "misses its parameter budget by +"),
        (
            "dcc.assignment assign [sinkhorn,softmax]",
            (
                "gnn.layer_type",
                "dccconv",
                "dcc.temperature",
                0.001,
                "dcc.prototypes",
                64,
                "optim.max_epoch",
                3,
            ),
            "softmax collapsed its prototypes",
        ),
    ],
)
def test_a_fault_stands_beside_the_verdict(said, rows, keys, flag):
    assert all(flag in text for text in said(rows, *LEARNS, *keys))
