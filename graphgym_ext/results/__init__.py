"""Results folders: writing runs, aggregating them, and reading them back as a table.

Importing this package loads neither torch nor pandas.
"""

from graphgym_ext.results.plan import Design, Plan, PlannedRun
from graphgym_ext.results.record import RunRecord, RunResult
from graphgym_ext.results.store import ResultStore
from graphgym_ext.results.table import leaderboard, load

__all__ = [
    "Design",
    "Plan",
    "PlannedRun",
    "ResultStore",
    "RunRecord",
    "RunResult",
    "leaderboard",
    "load",
]
