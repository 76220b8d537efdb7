"""Validates every suite of the repository against the committed schema, with a validator that is not ours."""

import json
import sys
from pathlib import Path

import jsonschema
import yaml

ROOT = Path(__file__).resolve().parent.parent
WRONG = [
    "tests: {op: layernorm, shape: 2x8}",
    "tests: {op: layernorm_fwd, shape: 2x8, params: {esp: 1}}",
    "tests: {op: transpose, shape: {rows: 2}}",
    "tests: {command: pytest -q}",
    "tolerances: {widen: 4}",
    "policies: {ignore: [timeouts], reason: r}",
]


def complaints(validator: jsonschema.Draft7Validator, text: str) -> list[str]:
    # Dates are text to te-check.
    document = json.loads(json.dumps(yaml.safe_load(text), default=str))
    return [
        f"{error.json_path}: {error.message[:200]}"
        for error in validator.iter_errors(document)
    ]


def main() -> int:
    schema = json.loads((ROOT / "docs/suite.schema.json").read_text())
    jsonschema.Draft7Validator.check_schema(schema)
    validator = jsonschema.Draft7Validator(schema)
    files = [
        file
        for folder in ("suites", "examples")
        for file in sorted((ROOT / folder).rglob("*.yaml"))
    ]
    faults = [
        f"{file}: {why}"
        for file in files
        for why in complaints(validator, file.read_text())
    ]
    faults += [
        f"the schema accepts `{text}`"
        for text in WRONG
        if not complaints(validator, text)
    ]
    print(
        "\n".join(faults)
        or f"the schema accepts {len(files)} files, and refuses {len(WRONG)} wrong ones"
    )
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
