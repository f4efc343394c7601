"""A program that draws the charts on its standard input: python draw.py FOLDER SUFFIX..."""

import json
import sys
from pathlib import Path

if __name__ == "__main__":
    import vl_convert

    _, folder, *suffixes = sys.argv
    theme, *specs = sys.stdin.buffer.read().splitlines()
    for number, spec in enumerate(specs):
        # It may load nothing from the network.
        svg = vl_convert.vegalite_to_svg(
            spec.decode(), config=json.loads(theme), allowed_base_urls=[]
        )
        for suffix in suffixes:
            content = svg.encode() if suffix == "svg" else vl_convert.svg_to_pdf(svg)
            Path(folder, f"{number}.{suffix}").write_bytes(content)
        print(number, flush=True)
