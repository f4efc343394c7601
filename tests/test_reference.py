import subprocess
import sys
from pathlib import Path


def test_the_generated_pages_are_current():
    # In a process of its own, since other tests register components.
    script = Path(__file__).parents[1] / "docs" / "reference.py"
    done = subprocess.run([sys.executable, script, "--check"], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
