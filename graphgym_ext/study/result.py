"""What a study gives back in Python."""

from collections import Counter
from pathlib import Path
from typing import Any

import pandas as pd

from graphgym_ext.analysis.trained import Trained, load_trained
from graphgym_ext.errors import InputError, suggest
from graphgym_ext.report import Study, comparisons, page, summary, tables
from graphgym_ext.results import superseded
from graphgym_ext.results.trials import trial_tables
from graphgym_ext.study.given import Given


class Result:
    """A study's runs as they were when it ended. In a notebook it shows its findings.

    Attributes:
        folder: The results folder.
        new: How the runs that this call trained ended, by status.
    """

    def __init__(self, folder: Path, study: Study | None, given: Given, new: Counter[str]) -> None:
        self.folder, self.new, self._study, self._given = folder, new, study, given
        # Now, since the verdicts read files that a later study may move.
        self._compared = comparisons.compare(study) if study else []
        self._findings = comparisons.findings(self._compared)
        self._html = page.inline(study, self._findings) if study else None

    @property
    def study(self) -> Study:
        if self._study is None:
            raise InputError("A dry run has no results.")
        return self._study

    @property
    def runs(self) -> pd.DataFrame:
        """One row a run: the table of ``agg/runs.csv``."""
        return self.study.runs.copy()

    @property
    def trials(self) -> pd.DataFrame:
        """One row a trial of :func:`tune`: the table of ``agg/trials.csv``."""
        return pd.DataFrame(trial_tables([s.design for s in self.study.designs])["trials"])

    @property
    def leaderboard(self) -> pd.DataFrame:
        """One row a design, ranked on validation."""
        return self.study.board.copy()

    @property
    def findings(self) -> pd.DataFrame:
        """One row a comparison, with its difference, interval and verdict."""
        return pd.DataFrame(tables.comparison_table(self._compared).records)

    @property
    def statuses(self) -> Counter[str]:
        return Counter(self.study.runs["status"])

    def trained(self, **columns: Any) -> Trained:
        """Returns the first run of the design that is best on validation, at its best epoch.

        Columns of :attr:`runs` narrow the choice, as in ``trained(head="ledf", seed=3)``.
        """
        runs = self.study.runs.query("status == 'ok'")
        for column, value in columns.items():
            if column not in runs:
                raise InputError(f"The runs have no column {column}. {suggest(column, runs)}")
            runs = runs[runs[column] == self._given.name_of(value)]
        if runs.empty:
            raise InputError(f"No run that ended well has {columns or 'been trained'}.")
        if runs["problem"].nunique() > 1:
            names = " or ".join(map(repr, runs["problem"].unique()))
            raise InputError(f"Scores on different datasets do not compare. Add problem={names}.")
        board = self.study.board.merge(runs[["problem", "choices"]].drop_duplicates())
        run = runs[runs["choices"] == board["choices"].iloc[0]].iloc[0]
        # A later study in the same folder may have set it aside.
        where = self.folder, self.study.designs[0].plan.single
        found = superseded.find_superseded(*where) | superseded.find_runs(*where)
        if (folder := superseded.reusable(found).get(run["id"])) is None:
            raise InputError(f"{run['design']}, seed {run['seed']}, is no longer in {self.folder}.")
        with self._given.installed():
            return load_trained(folder)

    def __repr__(self) -> str:
        return (
            f"Result({self.folder})"
            if self._study is None
            else summary.as_text(self.study, self._findings)
        )

    def _repr_html_(self) -> str | None:
        return self._html
