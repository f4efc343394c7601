"""From a base config and a few more values to one complete design."""

from collections.abc import Mapping, Sequence
from typing import Any

from torch_geometric.graphgym import register
from yacs.config import CfgNode

from graphgym_ext.config import schema
from graphgym_ext.config.dataset import is_own
from graphgym_ext.config.implied import MODE, REDRAW, with_implied
from graphgym_ext.config.reading import ANY, split_sections
from graphgym_ext.config.schema import PRESET
from graphgym_ext.config.text import located
from graphgym_ext.config.tree import Config, assign, to_node, to_plain
from graphgym_ext.errors import InputError
from graphgym_ext.plugin.keys import RULES
from graphgym_ext.results.layout import flatten

_NAME = "dataset.name"

Overrides = Mapping[str, Any] | Sequence[Any]


class Template:
    """A base config, checked once, from which many designs are resolved.

    Later layers win: defaults, the base, chosen presets, lookup tables, a design's own values.
    """

    def __init__(self, mapping: Config, where: str = "config") -> None:
        self.schema = schema.current()
        self.where = where
        values, self.presets, self.lookup = split_sections(mapping, where)
        self.values = with_implied(self._check_presets(values, where), {})
        self._tree = assign(to_plain(self.schema.tree), _without_presets(self.values))

    def clean(self, overrides: Overrides, where: str = "command line") -> dict[str, Any]:
        """Returns checked dotted values from a mapping or from ``key value key value ...``."""
        return self._check_presets(self.schema.clean(as_mapping(overrides), where), where)

    def resolve(self, own: dict[str, Any], needs_dataset: bool = False) -> Config:
        """Returns the complete config of a design, given its own values from :meth:`clean`."""
        layered = with_implied(self._from_presets(self.values | own), self.values)
        if self.lookup:
            layered |= self._from_tables(self.schema.defaults | self.values | layered | own)
        inherited_mode = MODE in layered
        layered |= (own := with_implied(own, self.values | layered))
        if REDRAW not in own and (MODE in own or self._mode_is_chosen(own, inherited_mode)):
            layered[REDRAW] = True
        named = _NAME in layered or _NAME in self.values or self.schema.defaults[_NAME] != "Cora"
        if needs_dataset and not named:
            raise InputError("No dataset is named. Set dataset.name, under a `dataset:` section.")
        # A network may bring defaults of its own, such as those of a user's class.
        network = register.network_dict.get(
            layered.get("model.type", self.values.get("model.type"))
        )
        for key, value in getattr(network, "config_defaults", {}).items():
            layered.setdefault(key, self.values.get(key, value))
        node = to_node(self._tree)
        assign(node, _without_presets(layered))
        node.gnn.layers_post_mp = max(node.gnn.layers_post_mp, 1)
        for check in RULES:
            check(node)
        _follow_task(node)
        return to_plain(node)

    def _mode_is_chosen(self, own: dict[str, Any], replaced: bool) -> bool:
        """Tells whether the base's own file gives the split mode, and for this design's dataset."""
        other_data = (
            _NAME in self.values and own.get(_NAME, self.values[_NAME]) != self.values[_NAME]
        )
        return MODE in self.values and not (REDRAW in self.values or other_data or replaced)

    def _check_presets(self, values: dict[str, Any], where: str) -> dict[str, Any]:
        for key in filter(lambda key: key.startswith(PRESET), values):
            group = key.removeprefix(PRESET)
            if group not in self.presets:
                raise InputError(
                    f"{where}: {key} names no group under `presets:` in {self.where}, "
                    f"which has {', '.join(self.presets) or 'none'}."
                )
            try:
                values[key] = schema.choose(values[key], tuple(self.presets[group]))
            except InputError as error:
                raise located(f"{where}: {key}", error) from None
        return values

    def _from_presets(self, chosen: dict[str, Any]) -> dict[str, Any]:
        layered: dict[str, Any] = {}
        for group, options in self.presets.items():
            if PRESET + group in chosen:
                layered |= options[chosen[PRESET + group]]
        return layered

    def _from_tables(self, values: dict[str, Any]) -> dict[str, Any]:
        found: dict[str, Any] = {}
        for table in self.lookup:
            wanted = [_fold(values.get(key)) for key in table["match"]]
            for row in table["rows"]:
                for cell, value in zip(row, wanted, strict=False):
                    if cell != ANY and _fold(cell) != value:
                        break
                else:
                    cells = zip(table["set"], row[len(wanted) :], strict=True)
                    found |= {key: cell for key, cell in cells if cell != ANY}
        return found


def resolve(mapping: Config, overrides: Overrides = ()) -> Config:
    """Returns the complete, checked config. Resolving that again changes nothing.

    Args:
        mapping: Nested or dotted keys, as from :func:`read_yaml`.
        overrides: A mapping, or ``key value ...`` as on the command line.
    """
    template = Template(mapping)
    return template.resolve(template.clean(overrides))


def without_defaults(config: Config) -> Config:
    """Returns a short config that resolves to this one, here and under GraphGym's defaults."""
    defaults = schema.current().defaults
    stock = schema.current().stock_defaults
    given = {k: v for k, v in flatten(config) if not v == defaults[k] == stock[k]}
    always = [_NAME, MODE, *[REDRAW] * is_own(config)]
    return assign({}, given | {k: v for k, v in flatten(config) if k in always})


def as_mapping(words: Overrides) -> dict[str, Any]:
    if isinstance(words, Mapping):
        return dict(words)
    values, rest = {}, iter(words)
    for word in rest:
        key, equals, value = str(word).partition("=")
        try:
            values[key] = value if equals else next(rest)
        except StopIteration:
            raise InputError(f"command line: {key} has no value.") from None
    return values


def _without_presets(values: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in values.items() if not key.startswith(PRESET)}


def _fold(value: Any) -> Any:
    return value.lower() if isinstance(value, str) else value


def _follow_task(node: CfgNode) -> None:
    """Does what GraphGym's ``assert_cfg`` does, without a warning for each design."""
    dataset, model = node.dataset, node.model
    if "classification" in dataset.task_type and model.loss_fun == "mse":
        model.loss_fun = "cross_entropy"
    if dataset.task_type == "regression" and model.loss_fun == "cross_entropy":
        model.loss_fun = "mse"
    if dataset.task == "graph":
        dataset.transductive = False
    if node.gnn.head == "default":
        node.gnn.head = dataset.task
