"""Checks that merged shards hold exactly the cases and verdicts of a whole run."""

import argparse
import json
import sys
from pathlib import Path
from typing import Any


def verdicts(results: dict[str, Any]) -> list[tuple[str, str, list[str]]]:
    return sorted(
        (case["id"], case["status"], [out["hash"] for out in case.get("outputs", [])])
        for case in results["cases"]
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("whole", type=Path)
    parser.add_argument("merged", type=Path)
    parser.add_argument("--shards", type=int, required=True)
    args = parser.parse_args()
    whole, merged = (
        json.loads((folder / "results.json").read_text())
        for folder in (args.whole, args.merged)
    )

    times = [part["seconds"] for part in merged["parts"]]
    if len(times) != args.shards:
        sys.exit(f"error: {len(times)} shards were merged, not {args.shards}")
    if verdicts(whole) != verdicts(merged):
        sys.exit("error: the shards differ from the whole run")
    print(
        f"{len(whole['cases'])} cases agree. The shards took",
        ", ".join(f"{time:.1f}" for time in times),
        f"s, the longest {max(times) / min(times) - 1:.0%} more than the shortest.",
    )


if __name__ == "__main__":
    main()
