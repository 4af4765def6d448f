"""Fuzz one parser: `python -m tests.fuzz TARGET [SECONDS]`. It needs `pip install atheris`."""

import argparse
import tempfile
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["extender", "tests"]):
    from tests.fuzz.targets import TARGETS

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("target", choices=TARGETS)
parser.add_argument("seconds", nargs="?", type=int, default=20)
arguments = parser.parse_args()
target, seeds = TARGETS[arguments.target]

# libFuzzer ends the process itself. The folder stays, with any input that failed.
corpus = Path(tempfile.mkdtemp(prefix=f"kubestow-fuzz-{arguments.target}-"))
for i, seed in enumerate(seeds):
    (corpus / f"seed-{i}").write_text(seed)
options = [f"-max_total_time={max(arguments.seconds, 1)}", f"-artifact_prefix={corpus}/"]
atheris.Setup(["fuzz", str(corpus), *options], lambda data: target(data.decode(errors="replace")))
atheris.Fuzz()
