"""Ids outlive releases, and follow exactly the code that a design runs."""

import hashlib
import sys
from dataclasses import replace

import orjson
import pytest
import torch
from torch_geometric.graphgym import register
from torch_geometric.graphgym.models import layer

from graphgym_ext.config import identity
from graphgym_ext.config.code import Reach
from graphgym_ext.config.template import resolve
from graphgym_ext.plugin import keys

DESIGN = {"dataset.name": "CSBM", "gnn.head": "ledf", "optim.base_lr": 0.03}


def run_id(values=DESIGN):
    config = resolve(values)
    return identity.run_ids(config, "data", 1, identity.UsersCode().used_by(config))[0]


def test_an_id_is_pinned():
    """If this fails, every stored run would be trained again."""
    assert run_id() == "64eeff4d7b0e721ad08d"


def test_the_defaults_that_ids_leave_out_are_pinned():
    """A changed default would give old ids a new meaning. Add new keys to the list."""
    roles = ("id", "graph", "source", "target", "weight", "smiles", "time", "group")
    later = {
        **{f"dataset.{role}_column": "" for role in roles},
        **{"dataset.label_columns": [], "dataset.feature_columns": [], "dataset.conventions": 2},
        **{"dataset.scale_features": "auto", "dataset.scale_targets": "auto"},
        **{"dataset.skip_invalid_smiles": False, "dataset.redraw_split": False},
        **{"dataset.positive_class": "", "model.class_weights": "none"},
        **{
            "wandb.use": False,
            "wandb.project": "graphgym-ext",
            "wandb.entity": "",
            "wandb.name": "",
        },
        "train.batch_order": "auto",
        **{f"dataset.augment_{key}": [] for key in ("feature", "feature_dims")},
        **{"dataset.augment_feature_repr": "original", "dataset.augment_label": ""},
        **{f"dataset.{side}_encoder_num_types": 0 for side in ("node", "edge")},
        **{"dataset.augment_label_dims": 0, "gnn.residual": False, "gnn.ffn": False},
        **{"backbone.classifier": False, "backbone.layer_norm": False},
        **{"gt.layer_type": "GINE+Transformer", "gt.layers": 3, "gt.n_heads": 8},
        **{"gt.dim_hidden": 0, "gt.dropout": 0.0, "gt.attn_dropout": 0.0, "gt.batch_norm": True},
        **{"lappe.dim": 16, "lappe.frequencies": 10, "lappe.layers": 3, "lappe.laplacian": "sym"},
        **{"pool.levels": 2, "pool.layers": 1, "grit.steps": 17, "subgraphormer.roots": 1.0},
        **{"mid.scores": 1, "mid.drop": 0.1, "patches.count": 16, "patches.binary": False},
        **{"mixer.layers": 2, "mixer.dropout": 0.0, "mixer.steps": 8, "mixer.draws": 8},
        **{"gknn.masks": 16, "gknn.nodes": 6, "gknn.hops": 3, "gknn.weight": 1000.0},
    }
    assert later.items() <= identity.first_defaults().items()
    first = {key: value for key, value in identity.first_defaults().items() if key not in later}
    digest = hashlib.sha256(orjson.dumps(first, option=orjson.OPT_SORT_KEYS)).hexdigest()
    assert digest[:16] == "cbd6c511aeb1896e"


@pytest.fixture
def declare(monkeypatch):
    def declare(key, built_in=False):
        for table in (keys.KEYS, keys.BUILT_IN)[: 1 + built_in]:
            monkeypatch.setitem(table, key.name, key)
        identity.first_defaults.cache_clear()

    yield declare
    monkeypatch.undo()
    identity.first_defaults.cache_clear()


def test_a_key_that_a_release_adds_counts_only_when_set(declare):
    before = run_id()
    declare(keys.Key("gnn.novel", 3, "New."), built_in=True)
    assert run_id() == before != run_id(DESIGN | {"gnn.novel": 4})


def test_a_default_that_a_plugin_changes_counts(declare, monkeypatch):
    before = run_id()
    monkeypatch.setitem(register.config_dict, "mine", lambda cfg: cfg.gnn.update(dim_inner=64))
    identity.first_defaults.cache_clear()
    assert run_id() != before


def test_a_change_of_numerics_retires_the_runs_that_it_touches(monkeypatch):
    plain = DESIGN | {"gnn.head": "node"}
    before = run_id(), run_id(plain)
    monkeypatch.setitem(identity.REVISIONS, "hops", lambda config: config["gnn"]["head"] == "ledf")
    assert (run_id() == before[0], run_id(plain) == before[1]) == (False, True)


def define(source, name="f"):
    scope = {"__name__": "notebook", "torch": torch, "register": register}
    exec(source, scope)
    return scope[name]


def test_a_users_key_counts_for_the_code_that_reads_it(declare, monkeypatch):
    monkeypatch.setitem(register.act_dict, "reads", define("def f(cfg): return cfg.lab.slope"))
    monkeypatch.setitem(register.act_dict, "deaf", define("def f(): return 1"))
    ids = []
    for default in (0.1, 0.2):
        declare(replace(keys.Key("lab.slope", 0, ""), default=default))
        monkeypatch.setitem(register.config_dict, f"reload {default}", lambda cfg: None)
        ids.append([run_id(DESIGN | {"gnn.act": act}) for act in ("relu", "deaf", "reads")])
    assert [a == b for a, b in zip(*ids, strict=True)] == [True, True, False]


@pytest.mark.parametrize(
    "outer", ["def f(): return GeneralLayer('inner')", "def f(n): return register.layer_dict[n]"]
)
def test_components_that_a_component_names_count(outer, monkeypatch):
    monkeypatch.setitem(register.stage_dict, "outer", define(outer))
    ids = []
    for body in (1, 2):
        monkeypatch.setitem(register.layer_dict, "inner", define(f"def f(): return {body}"))
        ids.append((run_id(), run_id(DESIGN | {"gnn.stage_type": "outer"})))
    assert [a == b for a, b in zip(*ids, strict=True)] == [True, False]


@pytest.mark.parametrize(
    "replace_with",
    [
        lambda patch, f: patch.setitem(register.layer_dict, "linear", f),
        lambda patch, f: patch.setattr(layer.GeneralLayer, "forward", f),
        lambda patch, f: patch.setattr(torch.nn.functional, "normalize", f),
    ],
)
def test_what_replaces_a_built_in_part_counts_for_every_design(replace_with, monkeypatch):
    ids = {run_id()}
    for body in (1, 2):
        replace_with(monkeypatch, define(f"def f(): return {body}"))
        ids.add(run_id())
    assert len(ids) == 3


@pytest.mark.parametrize(
    "template",
    [
        "def f(x): return x + {}",
        "def f(x, k={}): return x",
        "def f(x, *, k={}): return x",
        "K = dict(a=[{}])\ndef f(): return K",
        "K = {{'b', {}}}\ndef f(): return K",
        "def g(): return {}\ndef f(): return [g() for _ in 'ab']",
        "def make(k): return lambda: k\nf = make({})",
        "import functools\nf = functools.partial(torch.nn.LeakyReLU, {})",
        "import functools\n@functools.cache\ndef g(): return {}\ndef f(): return g()",
        "@torch.no_grad()\ndef f(): return {}",
        "W = torch.full((2000,), 1.0).bfloat16()\nW[1000] = {}\ndef f(): return W",
        "import numpy\nW = numpy.ones(2000)\nW[1000] = {}\ndef f(): return W",
        "class A:\n  def m(self): return {}\nclass f(A): pass",
        "class f:\n  k = {}",
        "class f:\n  @property\n  def k(self): return {}",
        "class f:\n  @staticmethod\n  def k(): return {}",
        "class f:\n  @classmethod\n  def k(cls): return {}",
        "class f:\n  def __call__(self): return {}",
        "import argparse\nargs = argparse.Namespace(k={})\ndef f(): return args.k",
        "import enum\nclass E(enum.Enum):\n  A = {}\ndef f(): return E.A",
        "import threading\nL, K = threading.Lock(), {}\ndef f(): return L, K, f",
        "K = {}\ndef f(): return globals()['K']",
    ],
)
def test_any_value_that_code_can_read_counts_and_layout_does_not(template):
    def digest(source):
        return Reach([define(source)]).digest

    one = template.format(1)
    assert digest(one) == digest("# A note.\n\n" + one) != digest(template.format(2))


def test_only_the_part_of_a_module_that_is_read_counts(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    (tmp_path / "toolbox").mkdir()

    def digest(used, unused):
        (tmp_path / "toolbox/part.py").write_text(f"USED, UNUSED = {used}, {unused}")
        reach = Reach([define("def f():\n import toolbox.part\n return toolbox.part.USED")])
        del sys.modules["toolbox"], sys.modules["toolbox.part"]
        assert "toolbox/part.py" in reach.sources and not reach.dynamic
        return reach.digest

    assert digest(1, 1) == digest(1, 2) != digest(2, 1)
