"""Bounded reading of config files and YAML."""

from pathlib import Path
from typing import Any, ClassVar

import yaml

from graphgym_ext.data.text import decode
from graphgym_ext.errors import InputError

MAX_FILE_BYTES = 1_000_000
MAX_DEPTH = 16
MAX_VALUES = 200_000


def read_text(path: Path) -> str:
    """Returns the text of a config, grid or alias file."""
    try:
        with path.open("rb") as file:
            raw = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    if len(raw) > MAX_FILE_BYTES:
        raise InputError(f"{path} is larger than the limit of {MAX_FILE_BYTES:,} bytes.")
    try:
        return decode(raw)
    except UnicodeError:
        raise InputError(f"{path} is not a text file.") from None


class _Loader(yaml.SafeLoader):
    """Leaves scalars as text, since only the key knows whether ``off`` or ``007`` is a name."""

    yaml_implicit_resolvers: ClassVar = {"<": yaml.SafeLoader.yaml_implicit_resolvers["<"]}  # type: ignore[misc]

    def __init__(self, text: str) -> None:
        super().__init__(text)
        self.depth = 0
        self.sizes: dict[int, int] = {}

    def compose_node(self, parent: Any, index: Any) -> Any:
        self.depth += 1
        if self.depth > MAX_DEPTH:
            raise InputError(f"nests deeper than the limit of {MAX_DEPTH} levels")
        is_alias = self.check_event(yaml.AliasEvent)
        node: Any = super().compose_node(parent, index)
        self.depth -= 1
        if not is_alias:
            self._measure(node)
        elif id(node) not in self.sizes:
            raise InputError("holds an alias to itself")
        return node

    def _measure(self, node: yaml.Node) -> None:
        children = [] if isinstance(node, yaml.ScalarNode) else node.value
        if isinstance(node, yaml.MappingNode):
            _refuse_repeats([key for key, _ in children])
            children = [child for pair in children for child in pair]
        self.sizes[id(node)] = 1 + sum(self.sizes[id(child)] for child in children)
        if self.sizes[id(node)] > MAX_VALUES:
            raise InputError(f"expands to more than the limit of {MAX_VALUES:,} values")


# yacs writes tuples with this tag when GraphGym dumps a config.
_Loader.add_constructor(
    "tag:yaml.org,2002:python/tuple", _Loader.yaml_constructors["tag:yaml.org,2002:seq"]
)


def _refuse_repeats(keys: list[yaml.Node]) -> None:
    lines: dict[str, int] = {}
    for key in keys:
        name, line = str(key.value), key.start_mark.line + 1
        if name in lines:
            raise InputError(f"sets '{name}' twice, on lines {lines[name]} and {line}")
        lines[name] = line


def parse_yaml(text: str) -> Any:
    """Returns YAML as dicts, lists and text. Error messages continue a sentence."""
    try:
        return yaml.load(text, _Loader)
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark
        where = f" on line {mark.line + 1}" if mark and "\n" in text else ""
        raise InputError(f"is not valid YAML{where}: {error.problem}") from None
    except (yaml.YAMLError, ValueError) as error:
        if isinstance(error, InputError):
            raise
        raise InputError(f"is not valid YAML: {str(error).splitlines()[0]}") from None


def located(subject: object, error: InputError) -> InputError:
    """Returns an error whose message continues a sentence, with that sentence's subject."""
    return InputError(f"{subject} {error}{'' if str(error).endswith(('.', '?')) else '.'}")
