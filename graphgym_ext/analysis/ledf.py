"""What a trained LEDF head does with its topologies and hops."""

import torch

from graphgym_ext.analysis.charts import SHARE, Findings, chart, histograms
from graphgym_ext.analysis.trained import Trained
from graphgym_ext.components.ledf import BatchLEDF
from graphgym_ext.report.charts.parts import mark, series


@torch.no_grad()
def describe(trained: Trained) -> Findings:
    """Describes the run's LEDF head, if it has one."""
    head = next((m for m in trained.model.modules() if isinstance(m, BatchLEDF)), None)
    if head is None:
        return {}, {}
    stacks: dict[str, torch.Tensor] = {}
    with head.register_forward_pre_hook(lambda _, inputs: stacks.update(head.stacks(*inputs))):
        trained.scores()

    figures: dict[str, float] = {}
    charts, rows = {}, []
    if head.topology == "dual":
        alpha = head.alpha(*(head.branches[name](stack) for name, stack in stacks.items())).cpu()
        weights = {"alpha (original)": alpha, "beta (rewired)": 1 - alpha}
        figures |= {f"mean {name}": float(weight.mean()) for name, weight in weights.items()}
        charts["alpha_beta"] = histograms(weights, "The nodes' gates", "weight", (0, 1))
    measure = "attention" if head.fusion == "attention" else "influence"
    for name, stack in stacks.items():
        shares = head.branches[name].influence(stack).tolist()
        shallow = shares[: (len(shares) + 1) // 2]
        figures[f"{measure} of hops 0 to {len(shallow) - 1}, {name}"] = sum(shallow)
        rows += [{"topology": name, "hop": hop, "share": share} for hop, share in enumerate(shares)]
    hop = {"field": "hop", "type": "ordinal", "axis": {"labelAngle": 0}}
    place = {"x": hop, "xOffset": {"field": "topology"}, "y": SHARE}
    bars = mark("bar", place | {"color": series("topology", stacks)})
    charts["hops"] = chart(rows, f"Each hop's {measure}", bars)
    return figures, charts
