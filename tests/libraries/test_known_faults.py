"""A built-in `expect` excuses its own symptom and nothing else.

Every case that one excuses on the CPU runs again with its outputs replaced by NaN, by zeros and by twice their value.
To keep this quick, it leaves out the shapes whose sizes multiply to more than TE_CHECK_MOST_ELEMENTS, which may be `inf`.
"""

import json
import math
import os
import subprocess
from pathlib import Path

import pytest
import yaml

ROOT = Path(__file__).parents[2]
MOST_ELEMENTS = float(os.environ.get("TE_CHECK_MOST_ELEMENTS", "1e6"))
FACTORS = {"nan": "nan", "zeros": "0", "twice": "2"}

#: Python runs this on start. It multiplies the OUTPUTS of the library by FACTOR, as they are stored.
SITECUSTOMIZE = """
import os
from te_check.loading import Adapter

FACTOR, open_honestly = float(os.environ["FACTOR"]), Adapter.__init__

def forge(name, tensor):
    if name not in os.environ["OUTPUTS"].split(","):
        return tensor
    if hasattr(tensor, "astype"):
        wide = tensor.astype("float32")
        return (wide * FACTOR if FACTOR else wide.at[...].set(0)).astype(tensor.dtype)
    wide = tensor.float()
    return (wide * FACTOR if FACTOR else wide.new_zeros(wide.shape)).to(tensor.dtype)

def open_forging(self, *arguments):
    open_honestly(self, *arguments)
    store = self.framework.store
    self.framework.store = lambda call, name, tensor: store(call, name, forge(name, tensor))

Adapter.__init__ = open_forging
"""


def te_check(*arguments):
    return subprocess.run(
        [os.environ["TE_CHECK"], *arguments],
        capture_output=True,
        text=True,
        check=False,
    )


def listed(value):
    return value if isinstance(value, list) else [value]


def candidates(library):
    """The cases that have the op and the fill of a rule which can hold on the CPU."""
    rules = yaml.safe_load((ROOT / f"suites/libraries/{library}.yaml").read_text())[
        "policies"
    ]
    conditions = [
        rule["when"]
        for rule in rules
        if "expect" in rule and rule["when"].get("arch", "cpu") == "cpu"
    ]
    filters = [
        f"{op}/*/{fill}/*"
        for when in conditions
        for op in listed(when["op"])
        for fill in listed(when.get("fill", "*"))
    ]
    ran = te_check(
        "list",
        "--json",
        "--level",
        "2",
        "--backend",
        library,
        "--arch",
        "cpu",
        "--filter",
        *filters,
    )
    assert ran.returncode == 0, ran.stderr
    # The only rule on a GEMM is about k = 0.
    cases = [
        case
        for case in json.loads(ran.stdout)
        if case["op"] != "gemm" or case["shape"]["k"] == 0
    ]
    return [
        case["id"]
        for case in cases
        if math.prod(case["shape"].values()) <= MOST_ELEMENTS
    ]


def run(folder, ids, *flags):
    ran = te_check("run", "--out", str(folder), *flags, "--case", *ids)
    assert (folder / "results.json").exists(), ran.stderr
    return json.loads((folder / "results.json").read_text())["cases"]


def run_forged(folder, library, records):
    """Only excused outputs are forged. In a layer, any other would be the input of a later stage."""
    folder.mkdir()
    (folder / "sitecustomize.py").write_text(SITECUSTOMIZE)
    outputs = {
        failure["output"] for record in records for failure in record["failures"]
    }
    env = {
        "OUTPUTS": ",".join(outputs),
        "PYTHONPATH": os.pathsep.join([str(folder), str(ROOT / "adapters")]),
    }
    backends = {
        name: {"base": library, "env": {"FACTOR": it, **env}}
        for name, it in FACTORS.items()
    }
    (folder / "forged.yaml").write_text(json.dumps({"backends": backends}))
    flags = ["--suite", str(folder / "forged.yaml"), "--backend", ",".join(FACTORS)]
    return run(folder / "results", [record["id"] for record in records], *flags)


def is_garbage(symptom):
    """An output that is far off in nearly every element looks the same when it is doubled."""
    is_far = symptom.get("relative", 0) > 0.5 or symptom.get("ulps", 0) >= 1e6
    return is_far and symptom.get("finite", 0) > 0.98 * symptom["elements"]


def is_the_fault_itself(forgery, record, output):
    """Whether no limit could tell the forgery from what the library returns."""
    symptoms = [
        failure["symptom"]
        for failure in record["failures"]
        if failure.get("output") == output
    ]
    if forgery == "nan":
        return any(
            it["type"] == "elements" and it.get("nan") == it["elements"]
            for it in symptoms
        )
    if forgery == "twice" and any(map(is_garbage, symptoms)):
        return True
    # Memory that was never written holds anything, and the product of no terms is zero.
    return record["op"] == "gemm"


@pytest.mark.parametrize("library", ["torch", "jax"])
def test_a_known_fault_hides_neither_nan_nor_zeros_nor_twice_the_value(
    library, tmp_path
):
    honest = run(tmp_path / "honest", candidates(library))
    assert [record["id"] for record in honest if record["status"] == "fail"] == []
    known = {
        record["id"].rsplit("/", 1)[0]: record
        for record in honest
        if record["status"] == "known"
    }
    assert len(known) > 10

    forged = []
    for op in sorted({record["op"] for record in known.values()}):
        records = [record for record in known.values() if record["op"] == op]
        forged += run_forged(tmp_path / op, library, records)
    assert len(forged) == len(FACTORS) * len(known)

    hidden = []
    for record in forged:
        problem, forgery = record["id"].rsplit("/", 1)
        # Each excused output must fail by itself.
        excused = {failure["output"] for failure in known[problem]["failures"]}
        caught = {
            failure.get("output")
            for failure in record.get("failures", [])
            if "excuse" not in failure
        }
        missed = [
            output
            for output in excused - caught
            if not is_the_fault_itself(forgery, known[problem], output)
        ]
        hidden += [f"{output} of {record['id']}" for output in missed]
    assert hidden == []
