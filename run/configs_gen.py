"""GraphGym's configs_gen.py: python run/configs_gen.py --config F --grid G [--out_dir DIR]"""

import sys

from graphgym_ext.cli.scripts import run_script

if __name__ == "__main__":
    sys.exit(run_script("generate"))
