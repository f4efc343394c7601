import os
import shutil
import tarfile
from pathlib import Path

# Test processes run side by side, and results on a CPU depend on the thread count.
os.environ.setdefault("OMP_NUM_THREADS", "1")
# Ray reads this as it is imported, by whichever test. It keeps a driver on loopback.
os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
os.environ |= {"RAY_USAGE_STATS_ENABLED": "0", "WANDB_MODE": "offline"}
os.environ["WANDB_ERROR_REPORTING"] = "false"
# With no GPU, Triton's interpreter runs the kernels. It has to be chosen before torch loads Triton.
if shutil.which("nvidia-smi") is None:
    os.environ.setdefault("TRITON_INTERPRET", "1")

import pytest
from filelock import FileLock
from hypothesis import HealthCheck, settings

settings.register_profile(
    "quick",
    derandomize=True,
    deadline=None,
    max_examples=40,
    database=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def real_data(tmp_path_factory):
    """Returns a function that unpacks the named archives and returns their `dataset.dir`."""
    base = tmp_path_factory.getbasetemp()
    root = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "datasets"
    root.mkdir(exist_ok=True)

    def unpack(*names):
        if not os.environ.get("GRAPHGYM_EXT_DATA"):
            pytest.skip("GRAPHGYM_EXT_DATA does not name a folder of dataset archives")
        for name in names:
            done = root / f"{name}.unpacked"
            with FileLock(root / f"{name}.lock"):
                if not done.exists():
                    with tarfile.open(Path(os.environ["GRAPHGYM_EXT_DATA"], f"{name}.tar.xz")) as f:
                        f.extractall(root, filter="data")
                    done.touch()
        return root

    return unpack
