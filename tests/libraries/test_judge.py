"""`te_check.judge` and `assert_correct`, as a kernel's author would use them."""

import math
import subprocess
import sys

import pytest
import te_check
import torch
import torch.nn.functional as F

BF16 = torch.bfloat16


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def randn(*shape, dtype=BF16):
    return torch.randn(shape).to(dtype)


def grade(got, formula, *args, **kwargs):
    return te_check.judge(got, formula, *args, **kwargs).grade


def changed(tensor, index, value):
    copy = tensor.clone()
    copy[index] = value
    return copy


def llama(x, w, eps=1e-6):
    h = x.float()
    return w * (h * torch.rsqrt(h.pow(2).mean(-1, keepdim=True) + eps)).to(x.dtype)


def rounded_once(x, w):
    h = x.float()
    rstd = torch.rsqrt(h.pow(2).mean(-1, keepdim=True) + 1e-6)
    return (h * rstd * w.float()).to(x.dtype)


def test_the_formula_says_where_a_kernel_may_round():
    x, w = randn(16, 300), randn(300)
    assert (
        grade(rounded_once(x, w), llama, x, w)
        == grade(llama(x, w), llama, x, w, eps=1e-6)
        == "pass"
    )
    verdict = te_check.judge(llama(x, w), rounded_once, x, w)
    assert (verdict.passed, verdict.grade) == (False, "imprecise")
    line = rounded_once.__code__.co_firstlineno + 3
    assert f"passes if `h * rstd` (test_judge.py:{line}) may be rounded to bf16" in str(
        verdict
    )


def test_a_failure_says_where_and_how():
    x, w = randn(16, 300), randn(300)
    with pytest.raises(
        AssertionError,
        match=r"16 of 4800 elements are wrong; only the last column \(299\); zero",
    ):
        te_check.assert_correct(changed(llama(x, w), (..., -1), 0), llama, x, w)
    assert grade(llama(x, w, eps=1e-2), llama, x, w) == "wrong"


def test_a_large_output_is_judged_in_every_element():
    x, w = randn(300, 4096), randn(4096)
    got = llama(x, w)
    assert grade(got, llama, x, w) == "pass"
    assert "1 of 1228800 elements" in str(
        te_check.judge(changed(got, (0, 200), got[0, 200] * 1.03), llama, x, w)
    )


def test_operands_in_tf32_are_recognised():
    a, b = randn(24, 200, dtype=torch.float32), randn(200, 40, dtype=torch.float32)
    cut = [(it.view(torch.int32) & -(1 << 13)).view(torch.float32) for it in (a, b)]
    assert "the product's operands look like TF32" in str(
        te_check.judge(cut[0] @ cut[1], torch.mm, a, b)
    )


def test_a_few_ulps_too_many_in_f32_are_imprecise():
    x = randn(500, dtype=torch.float32)
    assert [
        grade(x * 3 * (1 + error), torch.mul, x, 3) for error in (0, 2.4e-7, 1e-5)
    ] == ["pass", "imprecise", "wrong"]


def test_results_may_be_nested_and_narrower_than_f32():
    def formula(x, scale):
        return {"y": x.double().exp() * scale, "parts": (x.sum(0), x.argmax(1))}

    x = randn(8, 40, dtype=torch.float32)
    got = {"y": (x.exp() * 0.3).half(), "parts": (x.sum(0), x.argmax(1).int())}
    assert grade(got, formula, x, 0.3) == "pass"
    with pytest.raises(
        te_check.CannotJudge,
        match="the formula returns `y`, `parts.0`, `parts.1`, and the kernel's",
    ):
        te_check.judge({"y": got["y"]}, formula, x, 0.3)
    with pytest.raises(
        te_check.CannotJudge,
        match=r"`y` has shape \[40, 8\], and the formula gives \[8, 40\]",
    ):
        te_check.judge({**got, "y": got["y"].T}, formula, x, 0.3)


def test_a_module_is_a_formula_and_its_weights_count():
    torch.manual_seed(1)
    model = torch.nn.TransformerEncoderLayer(
        32, 4, 64, dropout=0.0, batch_first=True
    ).to(BF16)
    x = randn(2, 10, 32)
    got = model(x)
    assert grade(got, model, x) == "pass"
    with torch.no_grad():
        model.linear1.weight[5] = 0
    assert grade(got, model, x) == "wrong"


def test_judging_leaves_a_modules_running_statistics_as_they_are():
    norm, x = torch.nn.BatchNorm1d(6), randn(20, 6, dtype=torch.float32)
    got = norm(x)
    before = [it.clone() for it in norm.buffers()]
    assert grade(got, norm, x) == "pass" and all(
        map(torch.equal, before, norm.buffers())
    )


def test_the_arguments_of_a_formula_that_works_in_place_stay_as_they_are():
    def step(p, g):
        return {"p": p.add_(g, alpha=-0.1)}

    p, g = randn(50, dtype=torch.float32), randn(50, dtype=torch.float32)
    before = p.clone()
    assert grade({"p": p - 0.1 * g}, step, p, g) == "pass" and torch.equal(p, before)


def test_loops_and_item_are_followed():
    def formula(x, lengths):
        out = torch.empty(len(x), dtype=x.dtype)
        for row in range(len(x)):
            out[row] = x[row, : lengths[row].item()].float().softmax(0)[0]
        return out

    x, lengths = randn(20, 30), torch.arange(20) + 2
    assert grade(formula(x, lengths), formula, x, lengths) == "pass"
    assert grade(formula(x, lengths + 1), formula, x, lengths) == "wrong"


@pytest.mark.parametrize(
    ("formula", "words"),
    [
        (
            lambda x: torch.lgamma(x),
            r"uses aten.lgamma at test_judge.py:\d+, which has no rule",
        ),
        (lambda x: torch.fft.fft(x).real, r"uses aten._fft_r2c at test_judge.py:\d+"),
        (
            lambda x: x + torch.randn_like(x),
            r"uses aten.randn_like at test_judge.py:\d+, which draws random numbers",
        ),
        (lambda x: F.dropout(x, 0.1), "draws random numbers"),
        (
            lambda x: F.scaled_dot_product_attention(x, x, x, dropout_p=0.1),
            "draws random numbers",
        ),
        (lambda x: torch.from_numpy(x.numpy() ** 2), "uses NumPy"),
        (lambda x: None, "returns no tensor"),
    ],
)
def test_what_cannot_be_bounded_is_refused_by_name(formula, words):
    x = randn(4, 4, dtype=torch.float32)
    with pytest.raises(te_check.CannotJudge, match=words):
        te_check.judge(x, formula, x)


def test_a_tie_may_be_broken_either_way_but_only_a_tie():
    def formula(x):
        return x.topk(2)

    x = torch.tensor([[1.0, 3.0, 3.0, 3.0, 0.0]])
    values = torch.tensor([[3.0, 3.0]])
    choices = {
        (1, 2): "pass",
        (3, 1): "pass",
        (1, 1): "wrong",
        (1, 0): "wrong",
        (1, 7): "wrong",
    }
    assert {
        it: grade((values, torch.tensor([it])), formula, x) for it in choices
    } == choices


def test_what_follows_from_a_tie_may_follow_either_choice():
    def formula(scores, table):
        return table[scores.argmax(1)] * 1.5

    scores, table = (
        torch.tensor([[2.0, 0.0, 2.0], [0.0, 1.0, 0.5]]),
        randn(3, 20, dtype=torch.float32),
    )
    choices = {(0, 1): "pass", (2, 1): "pass", (0, 2): "wrong"}
    assert {
        it: grade(table[list(it)] * 1.5, formula, scores, table) for it in choices
    } == choices


def test_a_loop_over_experts_allows_the_usual_tie_breaks():
    def experts(x, chosen):
        out = torch.zeros_like(x)
        for expert in range(4):
            tokens = (chosen == expert).nonzero()[:, 0]
            out[tokens] = x[tokens] * (expert + 1.5)
        return out

    def formula(x, scores):
        return experts(x, scores.topk(1).indices[:, 0])

    x, scores = randn(30, 8), torch.randint(2, (30, 4)).float()
    assert grade(experts(x, scores.argmax(1)), formula, x, scores) == "pass"
    assert grade(experts(x, 3 - scores.flip(1).argmax(1)), formula, x, scores) == "pass"
    verdict = te_check.judge(experts(x, scores.argmin(1)), formula, x, scores)
    assert (
        verdict.grade == "wrong"
        and "Python took a decision from a computed value" in str(verdict)
    )


def test_a_threshold_may_be_crossed_only_within_the_rounding_error():
    def formula(x):
        return (x / 3).round().to(torch.int8)

    x = torch.tensor([7.5, 7.6, -20.0])
    choices = {
        (2, 3, -7): "pass",
        (3, 3, -7): "pass",
        (2, 2, -7): "wrong",
        (2, 3, -6): "wrong",
    }
    assert {
        it: grade(torch.tensor(it, dtype=torch.int8), formula, x) for it in choices
    } == choices


def test_sums_of_integers_are_exact_so_one_lost_term_shows():
    x = torch.randint(1, 3, (4, 500_000)).float()
    assert grade(x.sum(1), torch.sum, x, 1) == "pass"
    assert grade(x[:, 1:].sum(1), torch.sum, x, 1) == "wrong"


def test_infinities_and_nan_must_match():
    x = torch.tensor([1.0, 0.0, -1.0, 5.0, math.inf])
    assert grade(x.log(), torch.log, x) == "pass"
    for index, value in [(1, -1e30), (2, 0.0), (3, math.nan), (4, math.nan)]:
        assert grade(changed(x.log(), index, value), torch.log, x) == "wrong"


def test_a_nan_behind_a_zero_weight_may_be_skipped_but_the_rest_is_judged():
    weights, v = (
        changed(randn(6, 20), (..., 3), 0),
        changed(randn(20, 30), (3, slice(0, 10)), math.nan),
    )
    skipped = weights @ v.nan_to_num()
    assert (
        grade(weights @ v, torch.mm, weights, v)
        == grade(skipped, torch.mm, weights, v)
        == "pass"
    )
    assert grade(changed(skipped, (0, 0), 77), torch.mm, weights, v) == "wrong"


def test_a_step_that_overflows_f16_may_keep_more_range():
    def formula(x):
        return x * x / 1000

    x = torch.tensor([300.0, 2.0], dtype=torch.float16)
    assert (
        grade(formula(x), formula, x)
        == grade(formula(x.float()).half(), formula, x)
        == "pass"
    )
    assert (
        grade(torch.tensor([65.5, 0.004], dtype=torch.float16), formula, x) == "wrong"
    )


@pytest.mark.parametrize(
    "formula",
    [
        lambda x: (x + 3000) - 3000,
        lambda x: x * math.nan,
        lambda x: torch.empty_like(x),
        lambda x: x[:0],
    ],
)
def test_a_verdict_that_says_nothing_is_no_pass(formula):
    x = randn(4, 50)
    verdict = te_check.judge(formula(x), formula, x)
    assert (verdict.passed, verdict.grade) == (
        False,
        "unjudged",
    ) and "nothing in `out` could be judged" in str(verdict)


def test_a_gradient_that_is_zero_in_exact_arithmetic_is_judged():
    def formula(x, dy):
        shift = torch.zeros(len(x), 1, requires_grad=True)
        return torch.autograd.grad((x + shift).softmax(1), shift, dy)

    x, dy = randn(40, 30, dtype=torch.float32), randn(40, 30, dtype=torch.float32)
    assert grade(formula(x, dy), formula, x, dy) == "pass"
    assert grade(torch.full((40, 1), 1e-3), formula, x, dy) == "wrong"


def test_the_arch_says_what_a_matrix_core_may_lose():
    def formula(a, b):
        return a.float() @ b.float()

    a, b = (
        torch.rand(shape).to(torch.float8_e4m3fn) for shape in [(16, 512), (512, 16)]
    )
    truncated = formula(a, b) * (1 - 2e-4)
    assert [grade(truncated, formula, a, b, arch=arch) for arch in ("sm90", None)] == [
        "pass",
        "wrong",
    ]
    with pytest.raises(te_check.CannotJudge, match="unknown arch `sm99`"):
        te_check.judge(truncated, formula, a, b, arch="sm99")


def test_each_rank_of_a_distributed_job_is_judged_against_the_unsharded_formula(
    tmp_path,
):
    example = __file__.replace(
        "tests/libraries/test_judge.py", "examples/formulas/tensor_parallel.py"
    )
    done = subprocess.run(
        [sys.executable, example],
        capture_output=True,
        text=True,
        check=False,
        cwd=tmp_path,
    )
    assert done.returncode == 0, done.stderr
    grades = [
        line.split()[-1]
        for line in done.stdout.splitlines()
        if line.startswith("rank 0")
    ]
    assert grades == ["pass", "imprecise", "wrong"], done.stdout
