"""Drives report.html in headless Chromium: a real run with failures, many causes, hostile text, and 50,000 cases.

Usage: python3 ci/check_page.py TE_CHECK [SCREENSHOT_FOLDER]
CHROMIUM names the browser, if it is not `chromium` on the PATH.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal

from playwright.sync_api import Browser, Page, expect, sync_playwright

ROOT = Path(__file__).resolve().parent.parent
HOSTILE = "</script><!--<img src=x onerror=\"window.hit=1\"><b id='hit'>{data}\u2028"
SUITE = """
tests:
  - {op: rmsnorm_fwd, dtype: [f32, bf16], shape: [64x512, 48x1061]}
  - {op: layernorm_bwd, dtype: f32, shape: 71x229, fill: [normal, equal]}
  - {op: gemm, dtype: f32, shape: 64x256x64, params: {tf32: [false, true]}}
  - {op: transpose, shape: [33x65, 4096x4096]}
"""
# From column 768 on, every other band of 12 rows comes out 3% too small.
STORE = "const Run<Out> run = Run<Out>::from(values);"
BUG = "if (col >= 768 && row.index / 12 % 2) for (auto& it : values) it *= 0.97f;"
# The least contrast of any text against what is behind it, by the formula of WCAG 2.
LEAST_CONTRAST = """() => {
  const light = (colour) => colour.match(/[\\d.]+/g).slice(0, 3).map((it) => it / 255)
    .map((it) => (it <= 0.04045 ? it / 12.92 : ((it + 0.055) / 1.055) ** 2.4))
    .reduce((sum, it, at) => sum + it * [0.2126, 0.7152, 0.0722][at], 0.05);
  const behind = (node) => {
    const colour = getComputedStyle(node).backgroundColor;
    return colour.endsWith(", 0)") ? behind(node.parentElement) : colour;
  };
  const hasText = (node) => [...node.childNodes].some((it) => it.data?.trim());
  const nodes = [...document.querySelectorAll("header *, main *")].filter(hasText);
  return Math.min(...nodes.map((node) => {
    const style = getComputedStyle(node);
    const ratio = light(node.tagName === "text" ? style.fill : style.color) / light(behind(node));
    return Math.max(ratio, 1 / ratio);
  }));
}"""


class Checker:
    def __init__(self, te_check: Path, folder: Path, browser: Browser) -> None:
        self.te_check, self.folder, self.browser = te_check, folder, browser
        self.shots = Path(sys.argv[2]) if len(sys.argv) > 2 else None

    def run(self, arguments: str, code: int) -> None:
        command = [str(self.te_check), *arguments.split()]
        own = ("TEST_", "GITHUB_", "JUNITXML_", "SLURM_")
        env = {key: it for key, it in os.environ.items() if not key.startswith(own)}
        ran = subprocess.run(
            command, check=False, cwd=self.folder, env=env, capture_output=True
        )
        assert ran.returncode == code, ran

    def results(self, name: str) -> Any:
        return json.loads((self.folder / name / "results.json").read_text())

    def merged(self, name: str, results: Any) -> None:
        (self.folder / f"{name}-in").mkdir()
        (self.folder / f"{name}-in/results.json").write_text(json.dumps(results))
        self.run(f"merge {name}-in --out {name}", 1)

    @contextmanager
    def page(
        self,
        name: str,
        scheme: Literal["light", "dark"] = "light",
        size: tuple[int, int] = (1180, 1040),
    ) -> Iterator[Page]:
        """The page must raise no error, and ask for nothing but itself."""
        page = self.browser.new_page(
            color_scheme=scheme,
            viewport={"width": size[0], "height": size[1]},
            offline=True,
        )
        address, seen = (self.folder / name / "report.html").as_uri(), set()
        page.on("request", lambda request: seen.add(request.url.split("#")[0]))
        page.on("pageerror", lambda error: seen.add(str(error)))
        page.on("console", lambda message: seen.add(message.text))
        page.goto(address)
        yield page
        assert seen == {address}, seen
        page.close()

    def shoot(self, page: Page, name: str, whole: bool = True) -> None:
        if self.shots:
            page.screenshot(path=self.shots / f"{name}.png", full_page=whole)

    def a_run_with_failures(self) -> None:
        kernels = shutil.copytree(ROOT / "kernels", self.folder / "my-kernels")
        source = (kernels / "norm.cu").read_text()
        assert source.count(STORE) == 1
        (kernels / "norm.cu").write_text(source.replace(STORE, BUG + STORE))
        (self.folder / "my.yaml").write_text(SUITE)
        # The limit is there to skip the large transpose.
        selection = "--backend emu --emu-limit 7000000 --suite my.yaml"
        self.run(f"run {selection} --kernels my-kernels --out run", 1)
        for case in self.results("run")["cases"]:
            assert all(len(json.dumps(it)) < 1000 for it in case.get("outputs", []))

        for scheme in ("light", "dark"):
            with self.page("run", "dark" if scheme == "dark" else "light") as page:
                assert page.evaluate(LEAST_CONTRAST) >= 4.5, scheme
                self.shoot(page, scheme)
                self.shoot(page, f"{scheme}-top", whole=False)
        with self.page("run", size=(390, 1040)) as page:
            assert page.evaluate("document.documentElement.scrollWidth") <= 390
            self.shoot(page, "narrow")
        with self.page("run") as page:
            expect(page.locator("h1")).to_contain_text("FAILED")
            expect(page.locator("#headline")).to_contain_text("none on hardware")
            expect(page.locator("#matrix .emulated")).to_have_count(2)
            expect(page.locator("#list .emulated")).to_have_count(20)
            expect(page.locator("#matrix .bad")).to_contain_text(["2 fail, 2 pass"] * 2)
            # The grid's cells are 3 rows by 33 or 34 columns.
            where = "they lie within row 12 to 47, column 763 to 1060"
            expect(page.get_by_role("img", name=where)).to_be_visible()
            expect(page.locator("svg rect.mark:has(title)")).to_have_count(8 * 9)
            expect(page.get_by_role("img", name="ULP toward zero")).to_be_visible()
            expect(page.locator("svg .away")).to_have_count(0)
            by_keyboard(page)

    def many_causes(self) -> None:
        results = self.results("run")
        template = next(it for it in results["cases"] if it["status"] == "fail")
        results["cases"] = cases_of_many_causes(template)
        self.merged("causes", results)
        for check in (
            every_cause_is_shown,
            every_filter_narrows_everything,
            the_address_is_followed,
            shares_and_dtypes_filter_rightly,
            the_repeat_command_is_copied,
            unsupported_cases_are_grouped,
        ):
            with self.page("causes", size=(1280, 720)) as page:
                check(page)
                self.shoot(page, check.__name__, whole=False)

    def hostile_text(self) -> None:
        results = self.results("run")
        results["notes"], results["started"] = [HOSTILE], HOSTILE
        results["targets"][0]["devices"] = [HOSTILE]
        case = next(it for it in results["cases"] if it["status"] == "fail")
        for key in ("id", "op", "arch", "backend", "runner", "reason", "repeat"):
            case[key] = HOSTILE
        case["warnings"], case["tolerances"] = [HOSTILE], [HOSTILE]
        case["left_out"] = [HOSTILE]
        case["failures"][0]["symptom"]["nan"] = 1
        case["failures"][0]["message"], case["execution"] = HOSTILE, "hardware"
        output = case["outputs"][0]
        output["name"], output["dtype"], output["share"] = HOSTILE, HOSTILE, 1e6
        output["errors"]["axes"] = [HOSTILE, HOSTILE]
        self.merged("hostile", results)
        with self.page("hostile") as page:
            for part in (
                "#settings",
                "#causes",
                "#matrix",
                "#notes",
                "pre",
                ".repeat",
                "svg",
            ):
                expect(page.locator(part).first).to_contain_text(HOSTILE[:-1])
            expect(page.locator("img, #hit")).to_have_count(0)
            assert page.evaluate("window.hit") is None
            # Only the one case that says so reads as hardware.
            expect(page.locator("#list .hardware")).to_have_count(1)

    def a_watched_step(self) -> None:
        results = self.results("run")
        failed = next(it for it in results["cases"] if it["status"] == "fail")
        passed = next(it for it in results["cases"] if it["status"] == "pass")
        results["cases"] = []
        for order, (layer, op) in enumerate(
            (layer, op) for layer in range(3) for op in ("mm", "mul")
        ):
            module = f"layers.{layer}.mlp"
            call = {
                "module": module,
                "phase": "forward",
                "step": 0,
                "order": order,
                "calls": 1,
                "tensors": "",
            }
            own = {
                "id": f"{op}/{module}/forward/sm90/emu",
                "op": op,
                "call": call,
                "case_file": None,
            }
            results["cases"].append(
                {**(failed if (layer, op) == (1, "mul") else passed), **own}
            )
        self.merged("watched", results)
        with self.page("watched") as page:
            expect(page.locator("#layers tbody th")).to_have_text(
                ["layers.0", "layers.1", "layers.2"]
            )
            page.locator("#layers .bad").click()
            expect(page.locator("#list > details")).to_contain_text(
                ["mul/layers.1.mlp"]
            )
            expect(page.locator("#list > details")).to_have_count(1)

    def fifty_thousand_cases(self) -> None:
        results = self.results("run")
        own = results["cases"]
        results["cases"] = [
            {
                **case,
                "id": case["id"].replace("/s0/", f"/s{seed}/"),
                "op": f"{case['op']}{seed % 10}",
            }
            for seed in range(50_000 // len(own))
            for case in own
        ]
        self.merged("large", results)
        started = time.monotonic()
        with self.page("large") as page:
            expect(page.locator("#count")).to_contain_text("50,000 of 50,000")
            loaded = time.monotonic()
            # What keeps it usable is that the document does not grow with the run.
            assert page.evaluate("document.querySelectorAll('*').length") < 2000
            page.get_by_role("button", name="Next").click()
            expect(page.locator("#page")).to_have_text("Page 2 of 1,000")
            self.shoot(page, "large", whole=False)
            typed = time.monotonic()
            page.get_by_role("searchbox").fill("/s2499/ gemm")
            expect(page.locator("#list > details")).to_have_count(4)
            filtered = time.monotonic()
        size = (self.folder / "large/report.html").stat().st_size
        print(
            f"50,000 cases: {size / 1e6:.1f} MB, open in {loaded - started:.2f} s,"
            f" filtered in {filtered - typed:.2f} s"
        )


def cases_of_many_causes(template: Any) -> list[Any]:
    """Nine causes of 18 failures, with the mildest first, then 2 passes and 7 unsupported cases."""
    cases: list[Any] = []

    def add(op: str, dtype: str, status: str, **rest: Any) -> None:
        case_id = f"{op}/{dtype}/{len(cases) + 1}x8/normal/s0/sm90/emu"
        own = {"id": case_id, "op": op, "arch": "sm90", "status": status}
        bare: dict[str, Any] = {
            "failures": [],
            "outputs": [],
            "kind": None,
            "case_file": None,
        }
        repeat = f"te-check run --case {case_id}" if status == "fail" else None
        cases.append({**template, **own, **bare, "repeat": repeat, **rest})

    def mismatch(op: str, dtype: str, message: str, **symptom: float) -> None:
        wrong = {"type": "elements", "elements": 64, **symptom}
        failure = {**template["failures"][0], "message": message, "symptom": wrong}
        add(op, dtype, "fail", failures=[failure], outputs=template["outputs"])

    for op in ("rope", "softmax", "gemm", "swiglu", "adam", "cast", "norm"):
        mismatch(op, "bf16", "off by one step", finite=1, ulps=1)
        mismatch(op, "f16", "twice the reference", finite=64, ulps=1024)
    crash = {"kind": "crash", "message": "a trap", "cause": "a trap"}
    for dtype in ("bf16", "f32"):
        mismatch("norm", dtype, "a row of NaN", nan=8)
        add("attention", dtype, "fail", failures=[crash])
        outputs = [{**template["outputs"][0], "share": 0.1, "errors": None}]
        add("norm", dtype, "pass", outputs=outputs, left_out=["rsigma"])
    for op in ("permute", "swizzle", "router", "dropout"):
        add(op, "f32", "unsupported", reason=f"mine.py has no {op}")
    for width in (3, 5, 7):
        add("gemm", "f32", "unsupported", reason=f"k is {width}, and must be even")
    return cases


def every_cause_is_shown(page: Page) -> None:
    expect(page.locator("#cause-count")).to_have_text("9 causes of 18 failures")
    worst = ["a trap", "[wrong, NaN or infinite] mismatch in y: a row of NaN"]
    causes = page.locator("#causes button")
    expect(causes).to_contain_text(worst + ["[wrong, up to 1024 ULPs]"] * 7)
    for cause in causes.all():
        expect(cause).to_be_in_viewport(ratio=1)
    expect(page.locator("#matrix")).to_contain_text("(rsigma left out)")


def every_filter_narrows_everything(page: Page) -> None:
    failures, active = page.locator("#status-fail"), page.locator("#active button")
    page.get_by_role("button", name="norm, sm90/emu").click()
    expect(failures).to_have_text("✗ fail 4")
    expect(page.locator("#cause-count")).to_have_text("2 causes of 4 failures")
    page.get_by_role("searchbox").fill("rope")
    expect(page.locator("#list")).to_contain_text("No case matches")
    expect(failures).to_have_text("✗ fail 0")
    expect(page.locator("#causes button, #matrix button")).to_have_count(0)
    expect(active).to_contain_text(["cell: norm, sm90/emu", "words: rope"])
    active.first.click()
    expect(failures).to_have_text("✗ fail 2")
    active.click()

    page.locator("#causes button").last.click()
    expect(failures).to_have_text("✗ fail 2")
    expect(page.locator("#matrix button")).to_have_count(1)
    active.click()
    failures.click()
    page.locator("#list > details").last.scroll_into_view_if_needed()
    assert page.evaluate("scrollY") > 0
    expect(active).to_be_in_viewport(ratio=1)


def the_address_is_followed(page: Page) -> None:
    page.evaluate("location.hash = 'text=rope&status=fail'")
    expect(page.locator("#count")).to_contain_text("2 of 27")
    expect(page.get_by_role("searchbox")).to_have_value("rope")
    # An address from another run's report may name what this one lacks.
    page.evaluate("location.hash = 'cause=99&cell=99.9&reason=length&other=1'")
    expect(page.locator("#active button")).to_have_count(3)
    page.go_back()
    expect(page.locator("#count")).to_contain_text("2 of 27")


def shares_and_dtypes_filter_rightly(page: Page) -> None:
    page.get_by_label("Share of budget").select_option("0.9")
    expect(page.locator("#count")).to_contain_text("18 of 27")
    expect(page.locator("#causes button").first).to_contain_text("a trap")
    for words, count in (("f16", 7), ("bf16", 9), ("oftma", 2), ("(", 18)):
        page.get_by_role("searchbox").fill(words)
        expect(page.locator("#count")).to_contain_text(f"{count} of 27")
    # The worst case of this cause is now another.
    page.get_by_role("searchbox").fill("rope bf16")
    expect(page.locator("#causes button")).to_contain_text(["[wrong, up to 1 ULP]"])


def the_repeat_command_is_copied(page: Page) -> None:
    # A page that is served over plain HTTP has no clipboard API.
    no_api = "Object.defineProperty(navigator, 'clipboard', {value: undefined})"
    for op, setting in (("rope", "0"), ("adam", no_api)):
        page.evaluate(setting)
        page.get_by_role("searchbox").fill(op)
        command = page.locator(".repeat code").inner_text()
        assert command.startswith(f"te-check run --case {op}/f16/"), command
        page.get_by_role("button", name="Copy").click()
        expect(page.locator(".copy")).to_have_text("Copied")
        page.get_by_role("searchbox").clear()
        page.keyboard.press("Control+V")
        expect(page.get_by_role("searchbox")).to_have_value(command)
    page.get_by_role("searchbox").fill("adam")


def unsupported_cases_are_grouped(page: Page) -> None:
    title = "2 reasons for 7 unsupported cases"
    expect(page.locator("#reason-count")).to_have_text(title)
    expect(page.locator("#reason-count")).to_be_in_viewport()
    reasons = page.locator("#reasons button")
    ops = "mine.py has no … (dropout, permute, router, swizzle)"
    expect(reasons).to_contain_text([ops, "must be even (gemm)"])
    expect(page.locator("#matrix")).not_to_contain_text("swizzle")
    reasons.last.click()
    expect(page.locator("#list .badge")).to_have_text(["– unsupported"] * 3)


def by_keyboard(page: Page) -> None:
    count, keyboard = page.locator("#count"), page.keyboard

    def press(selector: str) -> None:
        for _ in range(100):
            keyboard.press("Tab")
            if page.locator(f"{selector}:focus").count():
                return keyboard.press("Enter")
        raise AssertionError(f"Tab never reaches {selector}")

    keyboard.press("/")
    keyboard.type("GEMM tf32")
    expect(count).to_contain_text("2 of 20")
    page.reload()
    expect(count).to_contain_text("2 of 20")
    press("#clear")
    press("#causes button")
    expect(count).to_contain_text("4 of 20")
    keyboard.press("Enter")
    press("#matrix .bad")
    expect(count).to_contain_text("4 of 20")
    press("details:not([open]) > summary")
    expect(page.locator("#list details[open] svg")).to_have_count(4)
    press("#clear")
    press("#status-skipped")
    expect(page.locator("#list .badge")).to_have_text(["– skipped"] * 2)
    keyboard.press("Enter")
    page.get_by_label("Share of budget").select_option("0.9")
    expect(page.locator("#list .badge")).to_have_text(["✗ fail"] * 4)


def main() -> None:
    program = shutil.which(os.environ.get("CHROMIUM", "chromium"))
    assert program, "install chromium, or name the browser in CHROMIUM"
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        no_network = ["--host-resolver-rules=MAP * ~NOTFOUND", "--disable-quic"]
        browser = playwright.chromium.launch(executable_path=program, args=no_network)
        checker = Checker(Path(sys.argv[1]).resolve(), Path(folder), browser)
        checker.a_run_with_failures()
        checker.many_causes()
        checker.hostile_text()
        checker.a_watched_step()
        checker.fifty_thousand_cases()
    print("report.html works in Chromium")


if __name__ == "__main__":
    main()
