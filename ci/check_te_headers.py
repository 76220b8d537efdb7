"""Holds the `te` backend against the real headers of every release of Transformer Engine from 2.4 on. It needs no GPU.

python3 ci/check_te_headers.py TE_CHECK [CLONE COMMIT...], where CLONE is a git clone of Transformer Engine

Each set of headers gets a library whose functions do nothing, so every call that level 1 makes must find its parameters.
A test of te-check's own then has a C++ compiler confirm each signature and enum as it was read.
"""

import io
import json
import os
import re
import subprocess
import sys
import tarfile
import tempfile
import urllib.request
from collections.abc import Iterator
from pathlib import Path

from packaging.version import Version
from unearth import PackageFinder

ROOT = Path(__file__).resolve().parent.parent
HEADERS = ROOT / "target/te-headers"
INSIDE = "include/transformer_engine"
#: The words of a refusal that a gap in te-check causes, and not a feature that the release lacks.
UNBOUND = re.compile("cannot supply|cannot hold|in several ways")


def unpack(archive: bytes, folder: Path) -> None:
    folder.mkdir(parents=True)
    with tarfile.open(fileobj=io.BytesIO(archive)) as files:
        for member in files:
            inside, content = (
                member.name.partition(f"{INSIDE}/")[2],
                files.extractfile(member),
            )
            if content and inside.endswith(".h") and ".." not in inside:
                (folder / inside).parent.mkdir(exist_ok=True)
                (folder / inside).write_bytes(content.read())


def releases() -> Iterator[Path]:
    """The last of each minor release. The source package for PyTorch has the headers, and is small."""
    finder = PackageFinder(no_binary=[":all:"])
    found = {
        Version(it.version or "0"): it.link.url
        for it in finder.find_all_packages("transformer_engine_torch")
    }
    last = {
        version.release[:2]: url
        for version, url in sorted(found.items())
        if version >= Version("2.4")
    }
    for (major, minor), url in last.items():
        folder = HEADERS / f"{major}.{minor}"
        if not folder.exists():
            with urllib.request.urlopen(url) as reply:
                unpack(reply.read(), folder)
        yield folder


def commits(clone: str, *names: str) -> Iterator[Path]:
    for name in names:
        if not (HEADERS / name).exists():
            archive = [
                "git",
                "-C",
                clone,
                "archive",
                name,
                f"transformer_engine/common/{INSIDE}",
            ]
            unpack(subprocess.check_output(archive), HEADERS / name)
        yield HEADERS / name


def compile_library(source: str, path: Path, *options: str) -> None:
    subprocess.run(
        ["c++", "-shared", "-fPIC", "-o", path, *options, "-xc++", "-"],
        input=source.encode(),
        check=True,
    )


def level_1(te_check: str, headers: Path, work: Path) -> list[dict[str, str]]:
    (work / "include").mkdir()
    (work / INSIDE).symlink_to(headers)
    runtime = work / "libcudart.so.13"
    compile_library(
        (ROOT / "tests/stand_ins/te/cuda.cpp").read_text(),
        runtime,
        f"-Wl,-soname,{runtime.name}",
    )
    for name in ("libcuda.so", "libcuda.so.1", "libnvrtc.so.13"):
        (work / name).symlink_to(runtime)
    names = {
        name
        for file in headers.glob("*.h")
        for name in re.findall(r"\b(nvte_\w+)\s*\(", file.read_text())
    }
    # The number 1 serves as a handle, as a count, and as a kind of fused attention.
    source = "".join(
        f'extern "C" long {name}() {{ return 1; }}\n'
        for name in names - {"nvte_get_tensor_param"}
    )
    source += 'struct Basic { long words[18]; }; extern "C" Basic nvte_get_tensor_param() { return {}; }'
    compile_library(
        source, work / "libtransformer_engine.so", "-Wl,--no-as-needed", str(runtime)
    )
    run = [
        te_check,
        "run",
        "--level",
        "1",
        "--te-lib",
        str(work),
        "--out",
        str(work / "out"),
    ]
    variables = {
        **os.environ,
        "LD_LIBRARY_PATH": str(work),
        "CUDA_VISIBLE_DEVICES": "0",
    }
    ran = subprocess.run(
        run, env=variables, capture_output=True, text=True, check=False
    )
    if not (work / "out/results.json").exists():
        sys.exit(f"{headers.name}: {ran.stderr}")
    cases: list[dict[str, str]] = json.loads((work / "out/results.json").read_text())[
        "cases"
    ]
    return cases


def main() -> int:
    te_check, *clone = sys.argv[1:]
    failed = False
    for headers in [*releases(), *(commits(*clone) if clone else [])]:
        with tempfile.TemporaryDirectory() as work:
            cases = level_1(te_check, headers, Path(work))
        called = [
            case
            for case in cases
            if case["status"] not in ("unsupported", "not_run", "skipped")
        ]
        faults = {
            case["reason"] for case in cases if UNBOUND.search(case.get("reason", ""))
        }
        faults |= {
            f"{case['id']} crashed" for case in called if case.get("kind") == "crash"
        }
        if not {"attention_fwd", "attention_bwd", "gemm", "quantize", "rope_bwd"} <= {
            case["op"] for case in called
        }:
            faults.add("a main op made no call")
        print(
            f"{headers.name}: {len(called)} of {len(cases)} cases made their calls",
            *sorted(faults),
            sep="\n  ",
        )
        failed |= bool(faults)
    test = ["cargo", "test", "--release", "--bin", "te-check", "te::api"]
    variables = {**os.environ, "TE_CHECK_RELEASE_HEADERS": str(HEADERS)}
    return subprocess.run(test, cwd=ROOT, env=variables, check=False).returncode or int(
        failed
    )


if __name__ == "__main__":
    sys.exit(main())
