"""Results folders with made-up scores, so that the right answers are known."""

import hashlib
import itertools
import json

import pytest
import yaml

from graphgym_ext.results import Design, Plan, PlannedRun, ResultStore, RunRecord, RunResult


class Grids:
    WEIGHTS = b"PK\x05\x06" + bytes(18)  # An empty archive.

    @staticmethod
    def plan(grid, repeat=2, single=False, **settings):
        """`grid` maps aliases to values, or is a list of such blocks."""
        designs = []
        for block in grid if isinstance(grid, list) else [grid]:
            for values in itertools.product(*block.values()):
                aliases = dict(zip(block, values, strict=True))
                dataset = {"name": aliases.get("dataset", "Cora"), "split_index": -1}
                model = {k: v for k, v in aliases.items() if k not in ("dataset", "sample")}
                config = {"seed": 0, "round": 4, "dataset": dataset, "gnn": model, **settings}
                key = hashlib.sha256(json.dumps(config).encode()).hexdigest()[:12]
                name = "-".join(["base", *(f"{k}={v}" for k, v in aliases.items())])
                runs = [PlannedRun(f"{key}-{r}", r, r) for r in range(repeat)]
                designs.append(Design(name.replace("/", "_"), aliases, config, runs))
        return Plan(designs, single)

    @staticmethod
    def result(design, run, val=(0.5, 0.7, 0.6), test=(0.4, 0.6, 0.9), logged=None, **fields):
        """A run with these validation and test curves."""
        metric = fields.setdefault("metric", "accuracy")
        best = val.index((max if fields.get("higher_is_better", True) else min)(val))

        def rows(curve, **more):
            common = {"loss": 1.0, "lr": 0.01, "params": 100, "time_iter": 0.001}
            return [{"epoch": e, **common, metric: v, **more} for e, v in enumerate(curve)]

        fields = {
            "status": "ok",
            "split_index": 0,
            "split_scheme": "fixed",
            "split_sizes": [80, 10, 10],
            "params": 100,
            "time_s": 0.5,
            "best_epoch": best,
            "epochs": len(val),
            "val": val[best],
            "test": test[best] if test else None,
        } | fields
        dataset = design.config["dataset"]["name"]
        record = RunRecord(run.id, run.seed, run.repeat, dataset, config=design.config, **fields)
        stats = {"train": rows(val, **logged or {}), "val": rows(val), "test": rows(test)}
        return RunResult(record, {k: v for k, v in stats.items() if v}, Grids.WEIGHTS)

    def write(self, folder, plan, outcome=lambda aliases, repeat: {}):
        """`outcome` gives a run's arguments to `result`, or None to leave it missing."""
        trained = []
        with ResultStore(folder) as store:
            done = store.adopt(plan)
            for _, design, run in plan.slots(folder):
                fields = None if run.id in done else outcome(design.aliases, run.repeat)
                if fields is not None:
                    store.write(self.result(design, run, **fields))
                    done.add(run.id)
                    trained.append(run.id)
            store.aggregate()
        return trained

    @staticmethod
    def write_stock(folder, val, test, metric="accuracy", number=0, max_epoch=None):
        """One run as PyG's GraphGym leaves it: a sanity pass first, and one test line."""
        config = {"dataset": {"name": "Cora"}, "optim": {"max_epoch": max_epoch or len(val)}}
        lines = {
            "train": list(enumerate(val)),
            "val": [(0, 0.99), *enumerate(val)],
            "test": [(len(val), test)],
        }
        for split, rows in lines.items():
            path = folder / str(number) / split / "stats.json"
            path.parent.mkdir(parents=True)
            rows = [{"epoch": e, "loss": 1.0, "params": 7, metric: v} for e, v in rows]
            path.write_text("".join(json.dumps(row) + "\n" for row in rows))
        (folder / "config.yaml").write_text(yaml.safe_dump(config))


@pytest.fixture(scope="session")
def grids():
    return Grids()
