"""``report.html``: one file, with its styles, script and drawings inside."""

import base64
import shlex
from pathlib import Path
from typing import Any

import jinja2
from markupsafe import Markup

from graphgym_ext import __version__
from graphgym_ext.report import tables, wording
from graphgym_ext.report.comparisons import Finding
from graphgym_ext.report.methods import find_methods
from graphgym_ext.report.numbers import number
from graphgym_ext.report.study import Problem, Study
from graphgym_ext.results.layout import CONFIG, WINNERS, Row, flatten, to_json
from graphgym_ext.results.read import StoredDesign
from graphgym_ext.terminal import count

_TEMPLATES = jinja2.Environment(
    loader=jinja2.FileSystemLoader(Path(__file__).parent),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.globals.update(tables=tables, wording=wording, count=count, number=number)
_TEMPLATES.filters["base64"] = lambda content: base64.b64encode(content).decode()


def render(study: Study, **content: Any) -> bytes:
    base = study.designs[0].design.config
    details = {
        "base": dict(flatten(base)),
        "problems": [_details(study, problem, base) for problem in study.problems],
    }
    records = [record for stored in study.designs for record in stored.ok]
    versions = {f"{name} {version}" for run in records for name, version in run.versions.items()}
    plans = {id(stored.plan): stored.plan for stored in study.designs}.values()
    page = _TEMPLATES.get_template("report.html").render(
        study=study,
        name=study.folder.resolve().name,
        # With no "<", nothing in it can end the script element.
        details=Markup(to_json(details).decode().replace("<", "\\u003c")),
        devices=sorted({run.device for run in records if run.device}),
        versions=sorted(versions),
        understood={n: lines for plan in plans for n, lines in plan.understood.items()},
        version=__version__,
        **content,
    )
    return page.encode()


def _details(study: Study, problem: Problem, base: Row) -> list[Row]:
    """For each row of the leaderboard, how its config differs from ``base``, and its command."""
    designs, flat = study.planned[problem.name], dict(flatten(base))
    details = []
    for label in study.board["choices"][study.board["problem"] == problem.name]:
        config = designs[label][0].design.config
        changed = flatten(
            {name: value for name, value in config.items() if value != base.get(name)}
        )
        changes = {key: value for key, value in changed if value != flat.get(key)}
        details.append({"changes": changes, "command": "\n".join(map(_command, designs[label]))})
    return details


def _command(stored: StoredDesign) -> str:
    """Each design reruns into a folder of its own."""
    if given := set(stored.plan.given) & {str(v) for _, v in flatten(stored.design.config)}:
        return f"# In Python, call study.grid again with {', '.join(sorted(given))}."
    root = stored.folder if stored.plan.single else stored.folder.parent
    if (search := stored.design.search) and len(search.splits) > 1:
        return f"# Each split has its own config in {root / WINNERS}.\n{stored.plan.command}"
    words = ["graphgym-ext", "train", "--cfg", str(stored.folder / CONFIG)]
    words += ["--repeat", str(len(stored.records)), *stored.plan.plugin_options(root)]
    return shlex.join([*words, "out_dir", str(Path("rerun", root.name, stored.folder.name))])


def inline(study: Study, findings: list[Finding]) -> str:
    """The findings, as a fragment for a notebook."""
    return _TEMPLATES.get_template("inline.html").render(
        warnings=wording.warnings(study),
        findings=findings,
        scores=tables.score_table(study, find_methods(study)),
    )
