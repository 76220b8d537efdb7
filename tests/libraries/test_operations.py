"""Every rule of the tracer, against PyTorch's own kernels: they must pass, and must fail once they are 4% off."""

import math

import pytest
import te_check
import torch
import torch.nn.functional as F


def gradients(forward):
    def backward(*inputs):
        inputs = [it.detach().requires_grad_(it.is_floating_point()) for it in inputs]
        result = forward(*inputs)
        upstream = torch.arange(result.numel()).reshape(result.shape) % 7 - 2.75
        return torch.autograd.grad(
            result, [it for it in inputs if it.requires_grad], upstream.to(result.dtype)
        )

    return backward


def written_in_place(x, y):
    out = torch.empty_like(x)
    out[:, :5] = x[:, :5] * y[:, 5:10]
    out[:, 5:] = x[:, 5:]
    view = out.t()[3:9]
    view.mul_(1.5).add_(y.t()[:6], alpha=0.3)
    torch.sub(out[0], y[1], out=out[2])
    return out


def adamw(p, g):
    p = torch.nn.Parameter(p.float())
    p.grad = g.float()
    torch.optim.AdamW([p], lr=0.1, foreach=True).step()
    return p.detach()


def masked_assignment(x):
    y = x * 1.7
    y[y < 0] = 0.5
    return y


def running_statistics(x, mean, variance):
    mean, variance = mean.float(), variance.float().abs()
    return F.batch_norm(x.float(), mean, variance, training=True), mean, variance


BINS = torch.arange(480).reshape(12, 40) ** 2 % 23
ROWS = torch.tensor([3, 0, 3, -1, 7])
TARGETS = torch.arange(12) * 3
MATRIX, IMAGE, HEADS = (12, 40), (2, 4, 9, 10), (1, 2, 20, 16)
ELEMENTWISE = [
    "exp",
    "expm1",
    "sin",
    "cos",
    "tan",
    "atan",
    "tanh",
    "sigmoid",
    "erf",
    "erfc",
    "abs",
    "neg",
    "relu",
    "sinh",
    "cosh",
    "exp2",
    "square",
    "reciprocal",
    "frac",
    "nan_to_num",
]
ACTIVATIONS = [
    "gelu",
    "silu",
    "mish",
    "elu",
    "selu",
    "celu",
    "softplus",
    "softsign",
    "hardtanh",
    "hardswish",
    "hardsigmoid",
    "leaky_relu",
    "logsigmoid",
    "relu6",
    "tanhshrink",
    "glu",
]

#: A formula, the shape of each of its arguments, and whether its gradients are checked too.
FORMULAS = {
    **{name: (getattr(torch, name), [MATRIX], True) for name in ELEMENTWISE},
    **{name: (getattr(F, name), [MATRIX], True) for name in ACTIVATIONS},
    **{
        name: (
            lambda x, name=name: getattr(torch, name)(x.sigmoid() * 0.9),
            [MATRIX],
            True,
        )
        for name in [
            "log",
            "log2",
            "log10",
            "log1p",
            "sqrt",
            "rsqrt",
            "asin",
            "acos",
            "atanh",
        ]
    },
    "gelu_tanh": (lambda x: F.gelu(x, approximate="tanh"), [MATRIX], True),
    "arithmetic": (
        lambda x, y: (0.3 - x) * y / (y.abs() + 1.1) + 2 * x,
        [MATRIX, (40,)],
        True,
    ),
    "powers": (
        lambda x, y: x**3 + x.abs() ** 1.5 + 2**y + (x.abs() + 1) ** y,
        [MATRIX, MATRIX],
        True,
    ),
    "clamps": (
        lambda x, y: x.clamp(-0.3, 0.7) + torch.maximum(x, y) + x.clamp_max(y),
        [MATRIX, MATRIX],
        True,
    ),
    "where": (
        lambda x, y: torch.where(x * 1.1 > y, x.exp(), y),
        [MATRIX, MATRIX],
        True,
    ),
    "lerp": (
        lambda x, y: torch.lerp(x, y, 0.3).addcmul(x, y, value=0.5),
        [MATRIX, MATRIX],
        True,
    ),
    "grids": (
        lambda x: (
            (x * 3.3).round() + (x * 2.1).floor() + x.ceil() + x % 0.75 + x.sign()
        ),
        [MATRIX],
        False,
    ),
    "sums": (lambda x: x.sum(0) + x.mean((0,)) + x.sum(), [MATRIX], True),
    "moments": (
        lambda x: x.var(1) + x.std(1, unbiased=False) + x.norm(dim=1) + x.norm(3, 1),
        [MATRIX],
        True,
    ),
    "extremes": (
        lambda x: (x * 1.1).amax(1) - x.amin(1) + x.max(1).values + x.min(),
        [MATRIX],
        True,
    ),
    "scans": (lambda x: x.cumsum(1) + (x / 8 + 1).cumprod(0), [MATRIX], False),
    "prod": (lambda x: (x.float() / 8 + 1).prod(1), [MATRIX], False),
    "softmax": (lambda x: (x * 3).softmax(0), [MATRIX], True),
    "softmax_of_few_columns": (lambda x: x.softmax(0), [(40, 7)], False),
    "log_softmax_of_few_columns": (lambda x: x.log_softmax(0), [(40, 7)], False),
    "rsqrt_of_few": (lambda x: x.abs().rsqrt(), [(15,)], False),
    "log_softmax": (lambda x: x.log_softmax(-1), [MATRIX], True),
    "logsumexp": (lambda x: x.logsumexp(-1), [MATRIX], True),
    "cross_entropy": (
        lambda x: F.cross_entropy(x.float(), TARGETS, label_smoothing=0.1),
        [MATRIX],
        True,
    ),
    "losses": (
        lambda x, y: F.mse_loss(x, y, reduction="none") + F.smooth_l1_loss(x, y),
        [MATRIX, MATRIX],
        True,
    ),
    "layer_norm": (
        lambda x, w, b: F.layer_norm(x, (40,), w, b),
        [MATRIX, (40,), (40,)],
        False,
    ),
    "layer_norm_f32": (
        lambda x, w: F.layer_norm(x.float(), (40,), w.float()),
        [MATRIX, (40,)],
        True,
    ),
    "rms_norm": (lambda x, w: F.rms_norm(x, (40,), w), [MATRIX, (40,)], True),
    "group_norm": (
        lambda x, w: F.group_norm(x.float(), 2, w.float(), w.float()),
        [IMAGE, (4,)],
        True,
    ),
    "batch_norm": (
        lambda x, m, v: F.batch_norm(x, m, v.abs() + 0.5),
        [IMAGE, (4,), (4,)],
        False,
    ),
    "batch_norm_training": (
        lambda x: F.batch_norm(x.float(), None, None, training=True),
        [IMAGE],
        True,
    ),
    "instance_norm": (
        lambda x, w: F.instance_norm(x + 2, weight=w, bias=w),
        [IMAGE, (4,)],
        False,
    ),
    "batch_norm_of_few_rows": (
        lambda x: F.batch_norm(x, None, None, training=True),
        [(5, 200)],
        False,
    ),
    "running_statistics": (running_statistics, [IMAGE, (4,), (4,)], False),
    "angles": (
        lambda x, y: torch.atan2(x, y) * torch.hypot(x, y),
        [MATRIX, MATRIX],
        True,
    ),
    "inverse_hyperbolic": (
        lambda x: x.asinh() + (x.abs() + 1.1).acosh(),
        [MATRIX],
        True,
    ),
    "signs": (
        lambda x, y: torch.copysign(x, y * 1.1) + y.signbit(),
        [MATRIX, MATRIX],
        False,
    ),
    "nan_ignored": (
        lambda x, y: torch.fmax(x.log(), y) + torch.fmin(y, x.sqrt()),
        [MATRIX, MATRIX],
        False,
    ),
    "softshrink": (F.softshrink, [MATRIX], True),
    "frexp": (lambda x: tuple(torch.frexp(x.relu() * 100)), [MATRIX], False),
    "running_extremes": (
        lambda x: (*(x * 1.1).cummax(1), *x.cummin(0)),
        [MATRIX],
        False,
    ),
    "cummax": (lambda x: x.float().cummax(1).values, [MATRIX], True),
    "logcumsumexp": (lambda x: (x.float() * 50).logcumsumexp(1), [MATRIX], False),
    "median": (
        lambda x: (x.float() * 1.1).median(1).values + x.median(),
        [MATRIX],
        False,
    ),
    "searchsorted": (
        lambda x, y: torch.searchsorted(x.sort().values, y * 1.1, right=True) * 1.0,
        [MATRIX, MATRIX],
        False,
    ),
    "histogram": (
        lambda x: torch.histc(x.float() * 1.1, 10, -2, 2) + torch.histc(x.float(), 10),
        [MATRIX],
        False,
    ),
    "take": (lambda x: x.take(BINS[:, :3] * 7), [MATRIX], True),
    **{
        f"scatter_{how}": (
            lambda x, y, how=how: (
                x.float().scatter_reduce(1, BINS, y.float(), how, include_self=False)
                + x.float().index_reduce(0, ROWS.abs(), y[:5].float(), how)
            ),
            [MATRIX, MATRIX],
            how != "prod",
        )
        for how in ("amax", "amin", "mean", "prod")
    },
    "cdist": (
        lambda x, y: torch.cdist(x.float(), y.float(), 3),
        [MATRIX, MATRIX],
        False,
    ),
    "addbmm": (
        lambda c, a, b: torch.addbmm(c, a, b, beta=0.5),
        [(8, 9), (3, 8, 16), (3, 16, 9)],
        True,
    ),
    "grouped_mm": (
        lambda x, w: torch._grouped_mm(
            x, w.mT, torch.tensor([3, 3, 12], dtype=torch.int32)
        ),
        [MATRIX, (3, 16, 40)],
        False,
    ),
    "solve_triangular": (
        lambda a, b: torch.linalg.solve_triangular(
            a.float() / 4 + 2 * torch.eye(12), b.float(), upper=False
        ),
        [(12, 12), MATRIX],
        True,
    ),
    "fake_quantize": (
        lambda x: torch.fake_quantize_per_tensor_affine(x.float(), 0.1, 2, -8, 7),
        [MATRIX],
        True,
    ),
    "nearest": (
        lambda x: (
            F.interpolate(x, (13, 25), mode="nearest-exact")
            + F.interpolate(x, (13, 25))
        ),
        [IMAGE],
        True,
    ),
    "bilinear": (
        lambda x: F.interpolate(x, scale_factor=1.5, mode="bilinear"),
        [IMAGE],
        True,
    ),
    "linear_aligned": (
        lambda x: F.interpolate(x[0], 7, mode="linear", align_corners=True),
        [IMAGE],
        True,
    ),
    "replicate": (lambda x: F.pad(x, (1, 2, 3, 0), "replicate"), [IMAGE], True),
    "adaptive_max_pool": (lambda x: F.adaptive_max_pool2d(x, (4, 3)), [IMAGE], True),
    "linear": (F.linear, [MATRIX, (24, 40), (24,)], True),
    "einsum": (lambda a, b: torch.einsum("bhsd,bhtd->bst", a, b), [HEADS, HEADS], True),
    "vectors": (lambda a, v: (a @ v) * (v @ v), [MATRIX, (40,)], True),
    "conv1d": (
        lambda x, w: F.conv1d(x[0], w, padding=3, groups=9),
        [IMAGE, (9, 1, 4)],
        True,
    ),
    "conv2d": (
        lambda x, w, b: F.conv2d(x, w, b, (2, 1), 1, (1, 2), 2),
        [IMAGE, (6, 2, 3, 2), (6,)],
        True,
    ),
    "conv_transpose": (
        lambda x, w: F.conv_transpose2d(x.float(), w.float(), None, 2, 1, 1, 2),
        [IMAGE, (4, 3, 3, 2)],
        True,
    ),
    "max_pool": (lambda x: F.max_pool2d(x, 3, 2, 1, ceil_mode=True), [IMAGE], True),
    "avg_pool": (lambda x: F.avg_pool2d(x, 3, 2, 1, True, False), [IMAGE], True),
    "adaptive_pool": (
        lambda x: F.adaptive_avg_pool2d(x.float(), (4, 3)),
        [IMAGE],
        True,
    ),
    "attention": (
        lambda *it: F.scaled_dot_product_attention(*it, is_causal=True),
        [HEADS] * 3,
        True,
    ),
    "grouped_attention": (
        lambda q, k, bias: (
            F.scaled_dot_product_attention(q, k, k, bias.detach(), enable_gqa=True)
            + 0 * bias.sum()
        ),
        [HEADS, (1, 1, 20, 16), (20, 20)],
        False,
    ),
    "joins": (
        lambda x, y: torch.stack([torch.cat([x * 3, y], 1), torch.cat([y, x], 1)], 1),
        [MATRIX, MATRIX],
        True,
    ),
    "pads": (
        lambda x: F.pad(
            F.pad(x * 3, (2, -1, 0, 1), value=0.5), (1, 2, 1, 0), "reflect"
        ),
        [IMAGE],
        False,
    ),
    "moves": (
        lambda x: (
            (x * 3).flip(0).roll(2, 1).tril(5).repeat(2, 1).repeat_interleave(2, 1)
        ),
        [MATRIX],
        True,
    ),
    "subscripts": (
        lambda x: (x * 3)[:, ROWS % 4, :, ROWS] + x[..., ROWS, ROWS].sum(),
        [IMAGE],
        True,
    ),
    "embedding": (lambda x: F.embedding(ROWS.abs(), x), [MATRIX], True),
    "scatter_add": (
        lambda x, y: x.index_add(0, ROWS.abs(), y[:5] * 3),
        [MATRIX, MATRIX],
        True,
    ),
    "top_k": (
        lambda x: torch.zeros_like(x).scatter(1, *reversed((x * 1.1).topk(3))),
        [MATRIX],
        True,
    ),
    "sort": (lambda x: (x * 1.1).sort(0).values, [MATRIX], False),
    "in_place": (written_in_place, [MATRIX, MATRIX], False),
    "masked_assignment": (masked_assignment, [MATRIX], True),
    "item": (
        lambda x: x.float() * (2 / (x.abs().mean().item() + 1e-3)),
        [MATRIX],
        False,
    ),
    "optimizer": (adamw, [MATRIX, MATRIX], False),
    "masked_softmax": (
        lambda x: x.masked_fill(TARGETS[:, None] < torch.arange(40), -math.inf).softmax(
            1
        ),
        [MATRIX],
        True,
    ),
    "least_as_mask": (
        lambda x: (
            x * 30
            + (TARGETS[:, None] < torch.arange(40)).to(x.dtype)
            * torch.finfo(x.dtype).min
        ).softmax(1),
        [MATRIX],
        False,
    ),
}
CASES = {
    **{name: (formula, shapes) for name, (formula, shapes, _) in FORMULAS.items()},
    **{
        f"{name}-backward": (gradients(formula), shapes)
        for name, (formula, shapes, both) in FORMULAS.items()
        if both
    },
}


@pytest.mark.parametrize(
    "dtype", [torch.float32, torch.bfloat16, torch.float16], ids=["f32", "bf16", "f16"]
)
@pytest.mark.parametrize("name", CASES)
def test_pytorch_passes_and_a_scaled_result_fails(name, dtype):
    formula, shapes = CASES[name]
    torch.manual_seed(0)
    args = [torch.randn(shape).to(dtype) for shape in shapes]
    got = formula(*[it.clone() for it in args])
    if name in ("conv1d-backward", "conv2d-backward"):
        # On some CPUs these kernels add their terms in 16 bits (docs/findings.md), so the f32 ones stand in for them.
        got = tuple(it.to(dtype) for it in formula(*[it.float() for it in args]))
    te_check.assert_correct(got, formula, *args)
    # bf16 has the widest bound, and a failure takes far longer than a pass, because it is graded.
    if dtype == torch.bfloat16:
        scaled = (
            got * 1.04 if isinstance(got, torch.Tensor) else (got[0] * 1.04, *got[1:])
        )
        assert not te_check.judge(scaled, formula, *args).passed


SPECIAL = torch.tensor(
    [0.0, -0.0, 1.0, -1.0, 0.5, 3.0, -7.0, 1e-30, -1e30, math.inf, -math.inf, math.nan]
)
ON_SPECIAL_VALUES = {
    **{
        name: getattr(torch, name)
        for name in ["atan2", "hypot", "copysign", "fmax", "fmin"]
    },
    "asinh": lambda x, _: x.asinh(),
    "acosh": lambda x, _: x.acosh(),
    "frexp": lambda x, _: tuple(x.frexp()),
    "cummax": lambda _, y: tuple(y.cummax(1)),
    "median": lambda x, y: torch.cat([x, y[:, 2:7]], 1).median(1).values,
    "logcumsumexp": lambda x, y: torch.stack([x, x, y]).logcumsumexp(0),
    "searchsorted": lambda x, _: (
        torch.searchsorted(torch.tensor([-1.0, 0, 3]), x) * 1.0
    ),
}


@pytest.mark.parametrize("name", ON_SPECIAL_VALUES)
def test_pytorch_passes_on_zeros_infinities_and_nan(name):
    args = [it.contiguous() for it in torch.meshgrid(SPECIAL, SPECIAL, indexing="ij")]
    te_check.assert_correct(
        ON_SPECIAL_VALUES[name](*args), ON_SPECIAL_VALUES[name], *args
    )
