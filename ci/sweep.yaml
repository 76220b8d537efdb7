suite: sweep
description: >-
  Small cases of every family over many fills, for ci/sweep.sh. Most shapes are ones that Transformer Engine and PyTorch
  take without a known fault, so that a case counts on all three backends.
x-wide: &wide [f32, f16, bf16]
x-narrow: &narrow [f16, bf16]
x-fills: &fills [normal, uniform, offset, outliers, wide, positive, integers, equal, spike, rising]
tests:
  - op: quantize
    dtype: {x: *wide, y: [e4m3, e5m2]}
    shape: [16x48, 32x16, 48x528, 64x160, 144x272]
    params: {recipe: [delayed, current, block_1x128], direction: [rowwise, both]}
    fill: *fills
  - {op: dequantize, dtype: {x: [e4m3, e5m2], y: *wide}, shape: [16x48, 144x272], fill: *fills}
  - op: [activation_fwd, activation_bwd]
    dtype: *wide
    shape: [1x1048, 7x40, 12x333, 33x264, 70x16]
    params: {act: [gelu, qgelu, silu, relu, srelu, geglu, qgeglu, swiglu, reglu, sreglu]}
    fill: *fills
  - op: [layernorm_fwd, layernorm_bwd, rmsnorm_fwd, rmsnorm_bwd]
    dtype: *wide
    shape: {rows: [3, 10, 24], cols: [17, 64, 229, 512, 768, 1031, 2304, 4096]}
    params: {zero_centered_gamma: [false, true]}
    fill: *fills
  - op: [softmax_fwd, softmax_bwd]
    dtype: *narrow
    shape: [1x2x8x24, 1x1x24x64, 2x1x16x136, 1x3x8x512, 1x1x8x1032, 1x1x16x2048, 1x1x8x4096]
    params: {scale: [1, 0.125], mask: [none, arbitrary, causal_bottom_right]}
    fill: *fills
  - op: gemm
    dtype: *wide
    shape: {m: [8, 72], k: [16, 72, 200, 1024], n: [16, 56]}
    params: {trans_b: [false, true], epilogue: [none, bias]}
    fill: *fills
  - op: gemm
    dtype: {a: [e4m3, e5m2], b: e4m3, d: [f32, bf16]}
    shape: {m: 32, k: [32, 400, 2048], n: 48}
    params: {trans_b: true, split_accumulator: [true, false]}
    fill: *fills
  - op: [attention_fwd, attention_bwd]
    dtype: *narrow
    shape: [1x40x40x2x64, 1x72x200x1x64, 1x130x130x1x128]
    params: {mask: [none, causal]}
    fill: *fills
  - op: [rope_fwd, rope_bwd]
    dtype: *wide
    shape: [9x2x3x64, 33x1x2x128, 130x1x1x32]
    params: {interleaved: [false, true]}
    fill: *fills
  - op: cross_entropy
    dtype: [f32, bf16]
    shape: [7x33, 5x1031, 3x8200]
    params: {label_smoothing: [0, 0.1], reduction: [none, mean]}
    fill: *fills
  - op: [router_fwd, router_bwd]
    dtype: f32
    shape: [16x40, 9x132]
    params: {top_k: [2, 4], score: [softmax, sigmoid]}
    fill: *fills
  - {op: [permute, unpermute], dtype: f32, shape: 17x136, params: {top_k: [1, 4]}, fill: *fills}
  - {op: unpermute_bwd, dtype: f32, shape: 17x136, params: {top_k: [1, 4], probs: true}, fill: *fills}
  - {op: [scale, l2norm, adam, sgd], dtype: f32, shape: [2, 5], params: {sizes: 777+1+8200+61}, fill: *fills}
policies:
  - {when: {backend: te, op: cross_entropy}, skip: true, reason: Transformer Engine's C API has no cross entropy.}
  - {when: {backend: torch, op: ["router_*", "*permute*"]}, skip: true, reason: PyTorch has no MoE kernels.}
