"""How sure a mean over seeds or splits is.

Splits of one dataset share most of their data, so their scores are correlated and the plain
standard error is too small. Nadeau and Bengio (2003) correct the variance of the mean from
``s^2 / n`` to ``s^2 (1 / n + n_test / n_train)``.
"""

from typing import Any

import numpy as np
import pandas as pd
from scipy.special import stdtrit


def several_splits(ok: pd.DataFrame) -> pd.Series:
    """Whether each problem ran on more than one split."""
    return ok.groupby("problem")["split_id"].nunique() > 1


def units(ok: pd.DataFrame) -> pd.Series:
    """What counts as one observation: a split where a problem has several, and otherwise a seed."""
    return ok["split_id"].where(ok["problem"].map(several_splits(ok)).astype(bool), ok["seed"])


def overlap(ok: pd.DataFrame) -> pd.Series:
    """Each problem's ``n_test / n_train``, or zero on one split. Validation counts as training."""
    sizes = ok.groupby("problem")[["n_train", "n_val", "n_test"]].mean()
    ratio = sizes["n_test"] / (sizes["n_train"] + sizes["n_val"])
    return ratio.where(several_splits(ok), 0.0)


def standard_error(deviation: Any, n: Any, overlap: Any) -> Any:
    return deviation * np.sqrt(1 / n + overlap)


def half_width(deviation: Any, n: Any, overlap: Any) -> Any:
    """Half the width of the 95% interval of a mean of ``n`` observations. NaN for one."""
    return stdtrit(n - 1, 0.975) * standard_error(deviation, n, overlap)
