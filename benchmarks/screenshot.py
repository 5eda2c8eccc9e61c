"""Draws the README's picture: the viewer on MLPerf's DLRM-DCNv2."""

import argparse
import sys
import tempfile
from pathlib import Path

from benchmarks.planning import models
from benchmarks.planning.command import CommandError
from benchmarks.viewer import DEFAULT_BINARY, MLPERF, MLPERF_CLUSTER, WINDOW, chromium, compile_page

# The headlines, the memory of each device, and the first tables.
ABRIDGED = """
  main > section:not(#summary, #memory, #tables),
  #summary .body > :not(:first-child),
  #memory .body > :not(:first-child),
  #tables tbody tr:nth-child(n + 9),
  #tables .pager { display: none !important; }
  #tables { min-height: 0; }
  main { padding-bottom: 24px !important; }
"""


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.screenshot", description=__doc__)
    parser.add_argument("output", type=Path, help="the PNG file to write")
    parser.add_argument("--binary", type=Path, default=DEFAULT_BINARY, help="the program that compiles")
    options = parser.parse_args()
    try:
        with tempfile.TemporaryDirectory(prefix="screenshot-") as scratch, chromium() as browser:
            file = compile_page(options.binary.resolve(), models.example(MLPERF), MLPERF_CLUSTER, Path(scratch))
            page = browser.new_page(viewport=WINDOW, color_scheme="light")
            page.goto(file.as_uri())
            page.add_style_tag(content=ABRIDGED)
            page.screenshot(path=options.output, full_page=True)
    except (CommandError, OSError) as error:
        sys.exit(f"error: {error}")
    print(f"Wrote {options.output}: {options.output.stat().st_size / 1e3:.0f} kB.")


if __name__ == "__main__":
    main()
