import pytest

from graphgym_ext.config.template import resolve
from graphgym_ext.errors import InputError
from graphgym_ext.runner.budget import match
from graphgym_ext.runner.runs import count_params


@pytest.fixture
def design(tmp_path):
    base = {"dataset.name": "CSBM", "dataset.dir": str(tmp_path), "csbm.features": 50}
    return lambda **keys: resolve(base, {k.replace("__", "."): v for k, v in keys.items()})


@pytest.mark.parametrize(
    "keys, step",
    [
        ({"gnn__layer_type": "gcnconv"}, 1),
        ({"gnn__layer_type": "ginconv", "gnn__head": "ledf"}, 1),
        ({"gnn__layer_type": "dccconv", "dcc__heads": 4}, 4),
        ({"gnn__stage_type": "adc", "dcc__heads": 3}, 3),
    ],
)
def test_the_two_widths_around_the_budget(design, keys, step):
    upper, lower = (
        match(design(**keys, model__budget=20_000, model__match_upper=side))
        for side in (True, False)
    )
    assert count_params(lower) <= 20_000 <= count_params(upper)
    assert upper["gnn"]["dim_inner"] - lower["gnn"]["dim_inner"] == step
    assert match(upper) == upper


def test_an_exact_budget_counts_the_real_inputs_and_outputs(design):
    keys = {"gnn__layer_type": "linear", "gnn__layers_mp": 1, "gnn__batchnorm": False}
    exact = (50 + 1) * 37 + (37 + 1) * 5
    for side in True, False:
        config = design(**keys, csbm__classes=5, model__budget=exact, model__match_upper=side)
        assert match(config)["gnn"]["dim_inner"] == 37


def test_a_baseline_is_counted_on_the_designs_data(design):
    matched = match(
        design(gnn__layer_type="gcnconv"), {"dataset.name": "Cora", "gnn.dim_inner": 32}
    )
    assert matched["model"]["budget"] == count_params(design(gnn__dim_inner=32))
    assert matched["gnn"]["dim_inner"] >= 32


def test_budgets_out_of_reach_are_refused(design):
    with pytest.raises(InputError, match="narrowest model"):
        match(design(model__budget=5))
    with pytest.raises(InputError, match=r"no gnn.dim_inner up to"):
        match(design(model__budget=5000, gnn__layers_mp=0))
