"""GraphGym's entry scripts, as commands."""

import sys
from pathlib import Path

from graphgym_ext.cli import main


def run_script(command: str) -> int:
    """Runs a command with the script's arguments, and the ``custom_graphgym`` package beside it."""
    custom = Path(sys.argv[0]).with_name("custom_graphgym")
    plugin = ["--plugin", str(custom)] if (custom / "__init__.py").exists() else []
    sys.argv[1:1] = [command, *plugin]
    return main()
