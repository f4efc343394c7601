from collections import Counter
from pathlib import Path

import pytest

from graphgym_ext.errors import InputError
from graphgym_ext.study.designs import Sampling, expand
from graphgym_ext.study.rows import read_aliases, read_grid

BASE = """
dataset: {name: Digits}
presets:
  model:
    gin: {gnn.layer_type: ginconv, gnn.batchnorm: false}
    gcn: {gnn.layer_type: gcnconv}
"""
WIDE = "gnn.act act [relu,elu,selu]\ngnn.batchnorm bn [true,false]\ngnn.dim_inner d [8,16,24,32]\n"
HUGE = "".join(
    f"{key} [{','.join(map(str, range(1, 501)))}]\n"
    for key in (
        "seed",
        "round",
        "gnn.dim_inner",
        "gnn.layers_mp",
        "optim.max_epoch",
        "train.batch_size",
        "gnn.layers_pre_mp",
        "gnn.layers_post_mp",
    )
)


@pytest.fixture
def designs(tmp_path):
    def build(grid, *overrides, aliases=None, **sampling):
        (tmp_path / "my-base.yaml").write_text(BASE)
        (tmp_path / "g.txt").write_text(grid)
        if aliases:
            (tmp_path / "aliases").write_text(aliases)
            sampling["aliases"] = read_aliases(tmp_path / "aliases")
        study = expand(
            tmp_path / "my-base.yaml",
            read_grid(tmp_path / "g.txt"),
            overrides,
            Sampling(**sampling),
            tmp_path / "g.txt",
        )
        assert study.folder == Path("results/my-base_grid_g")
        return study.designs

    return build


def names(designs):
    return [design.name.removeprefix("my-base-") for design in designs]


def test_names_and_order_are_graphgyms(designs):
    found = designs("gnn.layers_mp l [2,4]\ngnn.batchnorm bn [true,False]")
    assert names(found) == ["l=2-bn=True", "l=2-bn=False", "l=4-bn=True", "l=4-bn=False"]
    assert found[3].aliases == {"l": 4, "bn": False}
    assert found[3].config["gnn"]["layers_mp"] == 4


def test_a_block_leaves_nothing_to_the_next(designs):
    first, second = designs("gnn.layers_mp l [7]\npreset.model m [gin]\n\ngnn.dropout d [0.5]")
    assert (first.config["gnn"]["layers_mp"], first.config["gnn"]["batchnorm"]) == (7, False)
    assert (second.config["gnn"]["layers_mp"], second.config["gnn"]["batchnorm"]) == (2, True)


def test_repeated_points_count_once(designs):
    grid = "gnn.dropout d [0,0.0,.5]\ngnn.act a [relu]\n\ngnn.act a [ReLU]\ngnn.dropout d [0]"
    assert names(designs(grid)) == ["d=0.0-a=relu", "d=0.5-a=relu"]


def test_an_override_pins_a_swept_key(designs):
    found = designs(WIDE, "gnn.act", "prelu", "gnn.dim_inner=8")
    assert names(found) == ["act=prelu-bn=True-d=8", "act=prelu-bn=False-d=8"]


def test_any_value_makes_a_safe_folder_name(designs):
    values = ["../a/b", "../a%2Fb", "x" * 300 + "1", "x" * 300 + "2"]
    found = designs(f"dataset.name data {values}", "dataset.format", "files")
    assert [design.aliases["data"] for design in found] == values
    assert len({design.name for design in found}) == 4
    assert all("/" not in d.name and len(d.name.encode()) <= 240 for d in found)


def test_rows_of_the_standalone_study_are_read(designs):
    grid = """dataset.format format ['PyG']
dataset.transductive trans [True]
dataset.augment_feature feature [[]]
dataset.augment_label label ['']
gnn.act act ['prelu','swish']
optim.max_epoch epoch [100]"""
    assert [design.config["gnn"]["act"] for design in designs(grid)] == ["prelu", "swish"]


@pytest.mark.parametrize(
    "grid, cause",
    [
        ("\ngnn.dropuot d [0]", r"g.txt, line 2: gnn.dropuot is not .* mean gnn.dropout"),
        ("gnn.layer_type l [gcn_conv]", "line 1: gnn.layer_type cannot be 'gcn_conv'.* gcnconv"),
        ("preset.model m [gim]", "Did you mean gin"),
        ("out_dir o [a,b]", "cannot be swept"),
        ("gnn g [{act: elu}]", "takes plain values"),
        ("gnn.layers_mp n [3]\n\ngnn.layers_pre_mp n [3]", "both be called my-base-n=3"),
        ("gnn.layer_type l [dccconv]\ngnn.dim_inner d [16,18]", "design my-base-l=dccconv-d=18"),
        (HUGE, "limit of 100,000 designs"),
    ],
    ids=lambda text: text[:24],
)
def test_refusals(designs, grid, cause):
    with pytest.raises(InputError, match=cause):
        designs(grid)


def test_random_search_is_seeded_distinct_and_grows(designs):
    five = names(designs(WIDE, count=5))
    assert len(set(five)) == 5
    assert five != names(designs(WIDE))[:5]
    assert names(designs(WIDE, count=9))[:5] == five
    assert sorted(names(designs(WIDE, count=1000))) == sorted(names(designs(WIDE)))
    assert len(designs(HUGE, count=20)) == 20


@pytest.mark.parametrize("count", [6, 12, 20])
def test_random_search_starves_no_method_or_dataset(designs, count):
    shared = "dataset.name data [CSBM,Digits]\noptim.base_lr lr [0.1,0.01,0.001,0.0001]\n"
    layers = ("gcnconv,sageconv", "dccconv")
    grid = "\n".join(f"{shared}gnn.layer_type layer [{names}]\n" for names in layers)
    found = designs(grid + f"dcc.prototypes k {list(range(1, 40))}", count=count)
    cells = Counter((design.aliases["layer"], design.aliases["data"]) for design in found)
    assert len(cells) == 6 and cells.total() == count
    assert max(cells.values()) - min(cells.values()) <= 1


def test_controlled_search_crosses_each_setting_with_every_value(designs):
    found = designs(WIDE, aliases="act bn", per_alias=4)
    assert Counter(design.aliases["sample"] for design in found) == {"act": 12, "bn": 8}
    settings = Counter((d.aliases["bn"], d.aliases["d"]) for d in found[:12])
    assert list(settings.values()) == [3] * 4
    assert names(found)[0].startswith("sample=act-act=relu-bn=")


def test_controlled_search_ends_when_the_settings_run_out(designs):
    assert len(designs(WIDE, aliases="act", per_alias=1000)) == 24


def test_controlled_search_needs_the_alias_in_every_block(designs):
    with pytest.raises(InputError, match="every block"):
        designs(WIDE + "\ngnn.dropout drop [0.1]", aliases="act")
