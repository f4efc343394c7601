"""GraphGym's agg_batch.py: python run/agg_batch.py --dir DIR [--metric auto]"""

import sys

from graphgym_ext.cli import main

if __name__ == "__main__":
    sys.exit(main(["aggregate", *sys.argv[1:]]))
