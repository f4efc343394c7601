"""What people call the columns and arrays of a graph."""

import re
import unicodedata

from graphgym_ext.data.corpus import PARTS
from graphgym_ext.data.text import Reading

PART_NAMES = {"train": 0, "training": 0, "test": 2, "testing": 2}
PART_NAMES |= dict.fromkeys(("val", "valid", "validation", "dev"), 1)

_PART = "|".join(PART_NAMES)
_FORM = "masks?|idx|index|indices|ids?|nodes|set"
_SPLIT = re.compile(rf"(?:(?:is|in|{_FORM})[ _.-]?)?({_PART})(?:[ _.-]?(?:{_FORM}))?")
_ID = re.compile(
    r"(.*[\W_])?(ids?|idx|uu?id|guid)|unnamed: \d+.*|index|level_\d|row([\W_]?(id|n\w*))?|#"
)

# The roles that tell a table, each with its usual names in order of preference. Those of an edge's
# ends go in pairs. The names with colons and with a leading underscore are Neo4j's.
_ENDS = """source,target src,dst src,dest src,tgt src,trg src,target source,destination source,dest
    from,to :start_id,:end_id _start,_end start_id,end_id source_id,target_id src_id,dst_id
    from_id,to_id fromnodeid,tonodeid from_node,to_node node1,node2 node_1,node_2 id1,id2 id_1,id_2
    u,v head,tail"""
_IDS = ["id", ":id", "_id", "node_id", "nodeid", "node", "vertex", "name"]
_SMILES = ["smiles", "canonical_smiles", "isomeric_smiles", "smi", "mol"]
_KEYS: dict[str, tuple[tuple[str, ...], list[list[str]]]] = {
    "nodes": (("id",), [[name] for name in _IDS]),
    "graphs": (("id",), [[name] for name in ("id", "graph_id", "graph", "name")]),
    "edges": (("source", "target"), [pair.split(",") for pair in _ENDS.split()]),
    "molecules": (("smiles",), [[name] for name in _SMILES]),
}
_OTHERS = {
    "nodes": {"graph": ["graph", "graph_id"]},
    "graphs": {},
    "edges": {"graph": ["graph", "graph_id"], "weight": ["weight", "weights", "edge_weight"]},
    "molecules": {"id": ["id", "mol_id", "molecule_id", "compound_id", "name"]},
}


def column_name(name: object) -> str:
    """Spells a name one way. Neo4j's ``personId:ID(Person)`` is ``:id``."""
    name = unicodedata.normalize("NFC", str(name)).strip().lower()
    return re.sub(r".*(:(?:start_|end_)?id)(\(.*\))?$", r"\1", name)


def key_roles(kind: str) -> tuple[str, ...]:
    """Returns the roles that a table of this kind must have a column for."""
    return _KEYS[kind][0]


def find_roles(kind: str, header: list[str], reading: Reading) -> dict[str, str] | None:
    """Returns the role of each column that has one, or ``None`` if this is no such header."""
    roles, choices = _KEYS[kind]
    # One config names the columns of all tables, so a name holds where a table has it.
    given = {role: column_name(name) for role, name in reading.named if column_name(name) in header}
    bare = {re.sub(r":(int|long|float|double)$", "", name): name for name in header}
    for names in choices:
        found = {given.get(role, name): role for role, name in zip(roles, names, strict=True)}
        if found.keys() <= set(header):
            break
    else:
        return None
    ignored = set(map(column_name, (*reading.ignore_columns, *reading.feature_columns)))
    for role, names in _OTHERS[kind].items():
        usual = [
            bare[name] for name in names[: 1 if reading.first_release else None] if name in bare
        ]
        usual = [] if reading.column(role) and role == "weight" else usual
        free = [
            name for name in usual if name not in found and (name == role or name not in ignored)
        ]
        if name := given.get(role) or next(iter(free), None):
            found.setdefault(name, role)
    return found


def split_part(name: str) -> str | None:
    """Returns the part that a name such as ``valid_mask`` or ``idx_train`` selects."""
    found = _SPLIT.fullmatch(name.lower())
    return PARTS[PART_NAMES[found[1]]] if found else None


def is_id(name: str) -> bool:
    return bool(_ID.fullmatch(name))


def is_label(name: str) -> bool:
    return bool(re.fullmatch(r"label([\W_\d].*)?", name))


def natural(text: str) -> list[str | int]:
    """Sorts f2 before f10."""
    pieces = re.split(r"([0-9]{1,18})", text)
    return [int(piece) if place % 2 else piece for place, piece in enumerate(pieces)]
