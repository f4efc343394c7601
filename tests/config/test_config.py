import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st
from torch_geometric.graphgym.config import assert_cfg, cfg, set_cfg
from yacs.config import CfgNode

from graphgym_ext.config import schema, stock
from graphgym_ext.config.identity import run_ids
from graphgym_ext.config.reading import read_yaml
from graphgym_ext.config.template import resolve, without_defaults
from graphgym_ext.config.tree import activate
from graphgym_ext.config.values import coerce
from graphgym_ext.errors import InputError
from graphgym_ext.results.layout import flatten, to_yaml

MODELS = """
gnn: {dim_inner: 8}
presets:
  model:
    gin: {gnn.layer_type: ginconv, gnn.dim_inner: 12}
    gcn: {gnn: {layer_type: gcnconv}}
lookup:
  - match: [dataset.name, preset.model]
    set: [gnn.dim_inner, optim.base_lr]
    rows:
      - [any, gin, any, 0.5]
      - [texas, gin, 20, 0.25]
"""


@pytest.fixture
def read(tmp_path):
    def read(text, *overrides, **others):
        for name, content in {"a": text, **others}.items():
            (tmp_path / f"{name}.yaml").write_text(content)
        return dict(flatten(resolve(read_yaml(tmp_path / "a.yaml"), overrides)))

    return read


@pytest.mark.parametrize(
    "key, text, value",
    [
        ("gnn.dropout", "0", 0.0),
        ("gnn.dim_inner", "32.0", 32),
        ("optim.max_epoch", "1e3", 1000),
        ("optim.base_lr", "1e-3", 0.001),
        ("gnn.batchnorm", "false", False),
        ("gnn.batchnorm", "OFF", False),
        ("out_dir", "off", "off"),
        ("out_dir", "007", "007"),
        ("gnn.act", "PReLU", "prelu"),
        ("optim.scheduler", "None", "none"),
        ("optim.steps", "[1, 2.0]", [1, 2]),
        ("optim.steps", "(1, 2)", [1, 2]),
        ("optim.steps", "5", [5]),
        ("accelerator", "gpu", "cuda"),
    ],
)
def test_values_are_read_as_meant(read, key, text, value):
    for config in (
        read(f"{key}: {text}"),
        read("seed: 0", key, text),
        read("seed: 0", f"{key}={text}"),
    ):
        assert repr(config[key]) == repr(value)


@pytest.mark.parametrize(
    "text, cause",
    [
        ("gnn: {dropuot: 0}", r"a.yaml: gnn.dropuot is not a config key. Did you mean gnn.dropout"),
        ("gnn: {base_lr: 1}", "Did you mean optim.base_lr"),
        ("gnn: {layer_type: gcn_conv}", "a.yaml: gnn.layer_type .* Did you mean gcnconv"),
        ("gnn: {dim_inner: 1.5}", "whole number"),
        ("gnn: {dim_inner: None}", "must be a number"),
        ("gnn:\n  dim_inner:", "has no value"),
        ("gnn:\n  dropout: 0,5", "decimals with a point"),
        ("gnn: {dropout: .nan}", "must be a number"),
        ("gnn: {dropout: 2}", "at most 1"),
        ("gnn: {dropout: [0, 0.5]}", "a grid file sweeps"),
        ("gnn: {batchnorm: maybe}", "true or false"),
        ("gnn: 3", "group of keys"),
        ("gnn: {act: elu}\nseed: 1\ngnn: {agg: max}", "'gnn' twice, on lines 1 and 3"),
        ("gnn: {act: elu}\ngnn.act: relu", "set twice"),
        ("gnn:\n\tact: elu", "not valid YAML on line 2"),
        ("- a", "key: value"),
        ("# nothing", "is empty"),
        ("metric_agg: __import__('os')", "cannot be"),
        ("seed: !!python/object/apply:os.getpid []", "not valid YAML"),
        ("train: {sampler: neighbor}", "must stay full_batch"),
        ("gnn: {skip_every: 2}", "must stay 1"),
        ("dataset: {transform: ego}", "must stay none"),
        ("posenc_LapPE.model: Transformer", "through a DeepSet"),
        ("posenc_RWSE.kernel.times_func: exit()", "must read range"),
        ("posenc_RWSE.model: mlp", "one linear layer"),
        ("train.mode: inference-only", "one training loop"),
        ("preset: {model: gin}", "names no group"),
        ("presets: {a: {b: {preset.a: b}}}", "cannot choose another"),
        ("lookup: [{match: [seed], set: [round], rows: [[1]]}]", "row 1: expected 2 values"),
        ("extends: a.yaml", "extends itself"),
        ("extends: gone.yaml", "Cannot read .*gone.yaml"),
        ("seed: &a [*a]", "alias to itself"),
        ("seed: " + "[" * 100_000, "limit of 16 levels"),
        ("#" * 1_000_001, "limit of 1,000,000 bytes"),
        (
            "k0: &k0 x\n" + "".join(f"k{i + 1}: &k{i + 1} [{f'*k{i},' * 10}]\n" for i in range(12)),
            "limit of 200,000 values",
        ),
    ],
    ids=lambda text: text[:30],
)
def test_refusals_name_the_cause(read, text, cause):
    with pytest.raises(InputError, match=cause):
        read(text)


def test_an_override_needs_a_value(read):
    with pytest.raises(InputError, match=r"gnn.act has no value"):
        read("seed: 1", "seed", "2", "gnn.act")


def test_layers_of_precedence(read):
    def chosen(*overrides):
        config = read(MODELS, *overrides)
        return config["gnn.dim_inner"], config["optim.base_lr"]

    gin, texas = ("preset.model", "gin"), ("dataset.name", "Texas")
    assert chosen(*texas) == chosen(*texas, "preset.model", "gcn") == (8, 0.01)
    assert chosen(*gin) == (12, 0.5)
    assert chosen(*gin, *texas) == (20, 0.25)
    assert chosen(*gin, *texas, "gnn.dim_inner", "4") == (4, 0.25)


def test_a_file_beats_what_it_extends(read):
    text = "extends: [b.yaml, c.yaml]\npreset.model: gin\ndataset.name: Texas\noptim.base_lr: 0.1"
    config = read(text, b=MODELS + "seed: 1\nround: 2", c="seed: 5")
    assert [config[key] for key in ("seed", "round", "gnn.dim_inner", "optim.base_lr")] == [
        5,
        2,
        20,
        0.1,
    ]


def test_a_tuple_as_yacs_dumps_it(read):
    assert read("optim.steps: !!python/tuple [1, 2]")["optim.steps"] == [1, 2]


def test_yaml_anchors_and_merges(read):
    config = read(
        "presets:\n m:\n  a: &a {seed: 3, round: 1}\n  b: {<<: *a, round: 2}\npreset.m: b"
    )
    assert (config["seed"], config["round"]) == (3, 2)


def test_other_graphgyms_spellings(read):
    text = """
device: cpu
posenc_RWSE: {enable: True, kernel: {times_func: 'range(1, 21)'}, model: Linear, dim_pe: 8}
dataset: {augment_feature: [], augment_feature_dims: [0], augment_label: ''}
train: {mode: standard}
gnn: {Act: swish, flow: source_to_target}
"""
    assert read(text) == read("accelerator: cpu\ngnn.act: swish\nrwse: {steps: 20, dim: 8}")


def test_given_shares_are_used_unless_a_mode_is_given_too(read):
    assert read("seed: 0")["dataset.split_mode"] == "standard"
    shares = "dataset.split: [0.6, 0.2, 0.2]"
    assert read(shares)["dataset.split_mode"] == "random"
    assert read(shares, "dataset.split_mode", "standard")["dataset.split_mode"] == "standard"


@pytest.mark.parametrize(
    "given",
    [
        {"dataset.name": "TU_MUTAG", "model.graph_pooling": "sinkhorn", "bn.eps": 1e-9},
        {"gnn.head": "ledf", "dataset.split": [0.5, 0.3, 0.2], "dataset.split_mode": "standard"},
        {"out_dir": "no: #é", "dataset.task_type": "regression", "num_threads": 6},
    ],
)
def test_a_dumped_config_reads_back(tmp_path, given):
    config = resolve(given)
    for dumped in config, without_defaults(config):
        (tmp_path / "c.yaml").write_bytes(to_yaml(dumped))
        assert resolve(read_yaml(tmp_path / "c.yaml")) == config


def test_graphgyms_own_dump_reads_back(read):
    node = CfgNode()
    set_cfg(node)
    node.merge_from_list(["dataset.task_type", "regression", "gnn.dropout", 0.25])
    assert_cfg(node)
    node.params, node.share.dim_in = 123, 1433
    expected = dict(flatten(yaml.safe_load(node.dump())))
    config = read(node.dump())
    assert {key for key in expected if config.get(key) != expected[key]} == {
        "params",
        "run_dir",
        "share.dim_in",
    }


def test_activate_leaves_nothing_behind():
    config = resolve({"gnn.dropout": 0.3})
    activate(config)
    cfg.params, cfg.gnn.dropout = 5, 0.9
    cfg.optim.steps.append(1)
    activate(config)
    assert "params" not in cfg
    assert (cfg.clone().gnn.dropout, cfg.optim.steps) == (0.3, [30, 60, 90])
    activate(resolve({}))


def test_every_key_is_honoured_refused_or_neutral():
    current = schema.current()
    known = {*current.keys, *stock.REFUSED, *stock.NEUTRAL, *stock.IDLE}
    assert {key for key in current.defaults if not key.startswith(stock.DROPPED)} <= known
    assert {*stock.REFUSED, *stock.NEUTRAL, *stock.IDLE, *current.keys} <= set(current.defaults)


def test_ids_follow_what_is_computed():
    def ids(given, fingerprint="f", repeat=2):
        return run_ids(resolve(given), fingerprint, repeat)

    assert ids({}) == ids({"out_dir": "x", "dataset.dir": "y", "accelerator": "cpu"}, repeat=3)[:2]
    changed = [{}, {"seed": 1}, {"gnn.dropout": 0.1}, {"dataset.split_index": 0}, {"dtps.k": 3}]
    assert len({id for given in changed for id in ids(given)} | set(ids({}, "g"))) == 12


scalars = st.one_of(
    st.booleans(), st.integers(-(10**18), 10**18), st.floats(allow_nan=False, allow_infinity=False)
)


@given(
    st.one_of(scalars, st.lists(st.integers(), min_size=1), st.lists(st.floats(0, 1), min_size=1))
)
def test_a_value_survives_being_typed(value):
    assert repr(coerce(str(value), value)) == repr(coerce(value, value)) == repr(value)


@given(
    st.one_of(st.text("0123456789.eE-+_,[]() truefalsn²٣", max_size=8), scalars, st.none()),
    st.sampled_from([True, 1, 1.0, "a", [1], [1.0], ["a"]]),
)
def test_any_value_gets_its_keys_type_or_is_refused(value, like):
    try:
        result = coerce(value, like)
    except InputError:
        return
    assert type(result) is type(like)
    assert coerce(result, like) == result
    if type(like) is int:
        assert float(result) == float(value)
