"""Measure covmonai beside the fastest way a user has without it, and write the rows as JSON."""

import argparse
import importlib
import sys
from pathlib import Path

from benchmarks.processes import in_new_process
from covmonai.io.atomic import write_json

TOPICS = sorted(path.stem for path in Path(__file__).parent.glob("[a-z]*.py") if "\ndef rows(" in path.read_text())
USUAL = [topic for topic in TOPICS if topic != "backends"]


def main() -> int:
    parser = argparse.ArgumentParser(prog="scripts/benchmark", description=__doc__)
    parser.add_argument("-o", "--output", metavar="FILE.json", type=Path, required=True)
    parser.add_argument("--quick", action="store_true", help="fewer and shorter rows")
    parser.add_argument("--only", nargs="+", choices=TOPICS, default=USUAL, help="by default all but backends")
    args = parser.parse_args()
    rows, failed = [], []
    for topic in args.only:
        try:
            rows += in_new_process(run_topic, topic, args.quick)
        except Exception as error:
            print(f"{topic} failed: {error!r}", file=sys.stderr)
            failed.append(topic)
        write_json(args.output, rows)
    return 1 if failed else 0


def run_topic(topic: str, quick: bool) -> list[dict]:
    rows = []
    for row in importlib.import_module(f"benchmarks.{topic}").rows(quick):
        figures = (f"{key} {value:.4g}" for key, value in row.items() if isinstance(value, float))
        print(f"{row['name']} ({row['unit']}): {', '.join(figures)}", flush=True)
        rows.append(row)
    return rows


if __name__ == "__main__":
    sys.exit(main())
