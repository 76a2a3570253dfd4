"""Rewrite tests/engine/recorded_results.json: `python -m scripts.record_results [NAME...]`.

Name only the specs whose numbers a change is meant to move, and read what is printed.
"""

import json
import math
import sys

from tests.support.recorded import RECORD_PATH, SPECS, compute_record


def main() -> None:
    recorded = json.loads(RECORD_PATH.read_text()) if RECORD_PATH.exists() else {}
    for name in sys.argv[1:] or SPECS:
        record = compute_record(name)
        for path, previous_value in recorded.get(name, {}).items():
            if not math.isclose(record.get(path, math.nan), previous_value, rel_tol=1e-5, abs_tol=1e-7):
                print(f"{name}: {path} was {previous_value}, and is {record.get(path)}")
        recorded[name] = record
    lines = (f"{json.dumps(name)}:{json.dumps(recorded[name], separators=(',', ':'))}" for name in SPECS)
    RECORD_PATH.write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main()
