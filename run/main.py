"""GraphGym's main.py: python run/main.py --cfg F [--repeat N] [--mark_done] [key value ...]"""

import sys

from graphgym_ext.cli.scripts import run_script

if __name__ == "__main__":
    sys.exit(run_script("train"))
