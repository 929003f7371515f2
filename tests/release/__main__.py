"""Writes this version's proto baseline, surface and stored home, which every later version is then held to."""

import argparse

from substrate import __version__
from tests.release.releases import FOLDER, freeze

parser = argparse.ArgumentParser(prog="python -m tests.release", description=__doc__)
parser.add_argument("--overwrite", action="store_true", help="replace them; only for a version that nobody has yet")
overwrite, target = parser.parse_args().overwrite, FOLDER / __version__
if target.exists() and not overwrite:
    advice = "Raise the number in substrate/version.py. If it has not been published yet, give --overwrite."
    parser.exit(1, f"{__version__} has its files already. {advice}\n")
freeze(target)
print(f"Wrote {target}. Commit it.")
