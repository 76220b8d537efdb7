# A suite as the first release reads it. Every later release must read it the same. Do not edit it.
suite: sample
description: Every section of the format.
x-small: &small {rows: 4, cols: 40}
tests:
  - name: cast
    op: dequantize
    level: 1
    dtype: {x: e4m3, y: [bf16, f32]}
    shape: [*small, 3x77]
    fill: [normal, wide]
    layout: contiguous
    exclude: [{fill: wide, y: f32}]
  - op: layernorm_fwd
    level: 2
    shape: {<<: *small, rows: 2}
    params: {eps: 1e-6, zero_centered_gamma: [false, true]}
    mode: [eager, graph]
    backends: default
  - {op: cross_entropy, scope: mgpu, shape: 3x50, params: {ranks: 2}}
  - {name: script, command: ["true"], env: {A: 1}, timeout: 60, estimate: 1}
backends:
  tuned: {base: emu, env: {LEVEL: 2}, ops: ["*norm*"]}
precision:
  - {when: {backend: tuned}, gives_up: [fast_math], reason: It uses the approximate tanh.}
tolerances:
  - when: {arch: ">=sm90", op: layernorm_fwd, output: rsigma}
    widen: 2
    reason: An example.
policies:
  - when: {op: dequantize, shape: {cols: ">64"}, fill: wide, run_level: "<=99"}
    expect: mismatch
    reason: A known fault.
    expires: 2999-01-01
  - {when: {test: cast, dtype: {y: f32}, not: {shape: 3x77}}, skip: true, reason: An example.}
