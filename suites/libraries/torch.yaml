description: PyTorch's backends, and its known faults. docs/findings.md explains each.
backends:
  torch-flash: {base: torch, ops: "attention_*", env: {TE_CHECK_TORCH_PATH: flash}}
  torch-cudnn: {base: torch, ops: "attention_*", env: {TE_CHECK_TORCH_PATH: cudnn}}
  torch-efficient: {base: torch, ops: "attention_*", env: {TE_CHECK_TORCH_PATH: efficient}}
  torch-math: {base: torch, ops: "attention_*", env: {TE_CHECK_TORCH_PATH: math}}
  torch-fp8: {base: torch, ops: gemm, env: {TE_CHECK_TORCH_PATH: fp8}}
  torch-compile:
    base: torch
    ops: ["activation_*", "*norm_*", "softmax_*", cross_entropy, "rope_*"]
    env: {TE_CHECK_TORCH_PATH: compile}

x-cuda: &cuda {backend: torch, arch: "sm*"}
x-cpu: &cpu {backend: torch, arch: cpu}
x-compiled: &compiled {backend: torch-compile}
x-narrow: &narrow [f16, bf16]

precision:
  - when:
      backend: torch
      op: softmax_bwd
      params: {scale: 1}
      dtype: [{y: f16, dy: f16}, {y: bf16, dy: bf16}]
      not: [{arch: cpu}, *compiled]
    gives_up: [narrow_intermediate]
    reason: On a GPU, PyTorch's softmax backward takes `dy * y` from a kernel of its own, in the input's dtype.
  - when:
      backend: torch
      arch: "sm*"
      op: [linear_fwd, "layernorm_mlp_*"]
      dtype: {operands: *narrow}
      not:
        - {shape: {rows: "%8", in: "%8", out: "%8"}, layout: contiguous}
        - {shape: {rows: "%8", hidden: "%8", ffn: "%8"}, layout: contiguous}
    gives_up: [narrow_intermediate]
    reason: At odd sizes or strides, cuBLAS may store the product, and add the bias in a second kernel.
  - when: {backend: torch, arch: cpu, op: dropout_fwd, dtype: *narrow}
    rounds: [factor]
    reason: On the CPU, dropout rounds `1 / (1 - p)` to the tensor's dtype.

# A known fault holds for later releases until one is known to fix it. Each `symptom` was measured, and has room for
# other seeds.
policies:
  - when: {backend: torch, op: "attention_*", fill: poisoned}
    skip: true
    reason: &finite PyTorch documents its attention as a product of all weights with all values, so padding must be finite.
  - when: {backend: torch, op: "attention_*", fill: [special, bits, nan_rows], params: {lengths: [ragged, with_empty]}}
    skip: true
    reason: *finite
  - when: {backend: torch, op: cross_entropy, fill: [poisoned, nan_rows], params: {ignored: [some, all]}}
    expect: mismatch
    symptom: {output: dlogits, nan: 60%}
    reason: A NaN in the logits of an ignored row makes that row's gradient NaN, and not zero.
  - when:
      backend: torch
      op: activation_bwd
      params: {act: [gelu, geglu]}
      dtype: {x: [f32, bf16]}
      fill: [bits, special]
    expect: mismatch
    symptom:
      - {output: [dx, dx_t], nan: 30%}
      # The negative NaN of E4M3 is also its poison.
      - {when: {dtype: {dx: e4m3}}, output: [dx, dx_t], unwritten: 1%}
    reason: GELU's gradient is NaN where the square of a finite x overflows.
  - when:
      backend: torch
      op: layernorm_bwd
      dtype: {x: [f32, bf16]}
      shape: {rows: ">13"}
      fill: special
      not: *compiled
    expect: mismatch
    # The other elements of such a row are subnormal, and can come out wrong too.
    symptom: &overflow {output: dx, nan: 10%, finite: 2%, relative: 1e-30}
    reason: LayerNorm's backward multiplies by rsigma last, and so overflows in a row that holds the largest numbers.

  # On a GPU
  - when:
      <<: *cuda
      op: rmsnorm_bwd
      dtype: {x: [f32, bf16]}
      shape: {rows: ">13"}
      fill: special
      not: *compiled
    expect: mismatch
    symptom: *overflow
    reason: RMSNorm's backward multiplies by rsigma last, and so overflows in a row that holds the largest numbers.
  - when: {<<: *cuda, path: [flash, cudnn], params: {scale: "<0"}}
    expect: mismatch
    symptom: {output: [o, lse, dq, dk, dv], nan: all}
    reason: Flash and cuDNN attention are NaN for a negative scale.
  - when: {<<: *cuda, path: cudnn, params: {mask: arbitrary}}
    expect: mismatch
    symptom:
      - {output: [o, dq], finite: 20%, relative: 0.6}
      - {output: [dk, dv], relative: 0.6}
    reason: For cuDNN, PyTorch hides a key with a finite number, so a query that sees no key gets an average, and not zeros.
  - when:
      <<: *cuda
      op: "attention_*"
      layout: unaligned
      shape: {d: "%8"}
      not: &other-kernels {backend: [torch-flash, torch-efficient, torch-math]}
    expect: [mismatch, memory, nondeterministic, crash]
    symptom:
      # The forward reads the guard bytes around its inputs.
      - {output: [o, lse], nan: all, varies: all}
      - {error: [mha_graph.execute, misaligned address]}
    reason: PyTorch hands cuDNN's attention unaligned tensors. The forward is wrong without an error, and the backward faults.
  - when: {<<: *cuda, op: "attention_*", shape: {batch: 0}, not: *other-kernels}
    expect: crash
    symptom: {error: attention returned None}
    reason: For an empty batch, cuDNN attention returns None.
  - when: {<<: *cuda, op: [layernorm_bwd, rmsnorm_bwd], dtype: {gamma: *narrow}, shape: {rows: ">65536"}, not: *compiled}
    expect: mismatch
    symptom: {output: [dgamma, dbeta], relative: 0.01}
    reason: Past 65,536 rows, a norm's backward stores partial sums of dgamma and dbeta in gamma's dtype.
  - when: {<<: *cuda, op: [layernorm_fwd, rmsnorm_fwd], mode: huge, not: *compiled}
    expect: [memory, mismatch, nondeterministic]
    symptom:
      - {error: does an index overflow}
      # The last rows are never written, and PyTorch allocates the outputs, so they can hold anything.
      - {output: [y, mu, rsigma], zero: all, varies: all, nan: all, relative: 1e6}
    reason: Past 2^32 elements, the norms' offsets wrap, and the last rows are written over the first.
  - when: {<<: *cuda, op: attention_bwd, mode: huge, not: *other-kernels}
    expect: [memory, mismatch]
    symptom:
      - {error: does an index overflow}
      # It is never written, and can hold anything.
      - {output: dq, zero: all, nan: all, relative: 1e6}
      - {output: dk, relative: 0.9}
    reason: Past 2^32 elements, cuDNN's attention gets dq and dk wrong.

  # On the CPU
  - when: {<<: *cpu, op: activation_fwd, params: {act: gelu_erf}, dtype: {x: [f32, bf16]}, fill: [bits, special]}
    expect: mismatch
    symptom: {output: y, nan: 1%}
    reason: On the CPU, the erf form of GELU is infinite where twice x overflows.
  - when:
      <<: *cpu
      op: layernorm_bwd
      not: [*compiled, {not: [{fill: [offset, equal]}, {dtype: {x: f32}, shape: {rows: ["1", "2", ">4096"]}}]}]
    expect: mismatch
    symptom: {output: [dx, dgamma], relative: 0.002}
    reason: &expanded The CPU's LayerNorm backward expands x - mu into two products, which cancel where x is near the mean.
  - when: {<<: *cpu, op: linear_bwd, params: {norm: layernorm}, fill: offset, not: *compiled}
    expect: mismatch
    symptom: {output: dx, finite: 1%, relative: 1e-5}
    reason: *expanded
  - when:
      <<: *cpu
      op: [layernorm_bwd, linear_bwd, layernorm_mlp_bwd]
      dtype: {x: *narrow}
      not:
        - *compiled
        - {params: [{zero_centered_gamma: true}, {norm: [none, rmsnorm]}]}
        - {dtype: [{gamma: f32}, {dy: f32}]}
        - {fill: integers, shape: {rows: "<256"}}
    expect: mismatch
    symptom:
      - {output: [dgamma, dbeta], relative: 0.06}
      - {when: {dtype: {x: bf16}, shape: {rows: ">512"}}, output: [dgamma, dbeta], relative: 0.3}
      # The fewer threads share the rows, the longer each sum. With one thread, 4,099 rows are off by 6.5%.
      - {when: {dtype: {x: f16}, shape: {rows: ">4096"}}, output: dbeta, relative: 0.13}
      # A bf16 sum stops growing once it is 256 times its terms, and these terms do not average to zero.
      # With one thread, that loses 58% of 2,048 rows.
      - when: {dtype: {x: bf16}, shape: {rows: ">1024"}, fill: &one-sided [uniform, positive, negative, equal]}
        output: dbeta
        relative: 0.8
      - when: {dtype: {x: bf16}, shape: {rows: ">4096"}, fill: *one-sided}
        output: dbeta
        relative: 0.98
    reason: The CPU's LayerNorm backward sums dgamma and dbeta over the rows in the input's dtype.
  - when: {<<: *cpu, op: attention_fwd, path: flash, dtype: {q: *narrow}, shape: {sk: ">=16"}}
    expect: mismatch
    symptom: {output: lse, relative: 1e-4}
    reason: For 16-bit inputs the CPU's flash attention takes a short polynomial for exp, which shows in the f32 lse.
  - when: {<<: *cpu, op: attention_bwd, path: flash, dtype: {q: *narrow}, shape: {sq: ">32"}}
    expect: mismatch
    symptom: {output: [dk, dv, dkv, dqkv], spread: 2.5, finite: 10%, relative: 0.04}
    reason: The CPU's flash attention sums dk and dv over blocks of queries in the input's dtype.
  - when: {<<: *cpu, op: attention_bwd, path: flash, dtype: {q: *narrow}, shape: {sk: ">512"}}
    expect: mismatch
    symptom: {output: [dq, dqkv], spread: 2.5, finite: 10%, relative: 0.04}
    reason: The CPU's flash attention sums dq over blocks of 512 keys in the input's dtype.
  - when: {<<: *cpu, op: attention_bwd, path: flash, dtype: {q: bf16}, fill: nan_rows}
    expect: mismatch
    symptom: {output: dq, nan: 40%}
    reason: On some CPUs, in flash attention, a NaN in one query reaches the gradients of others.
  - when: {<<: *cpu, op: gemm, path: scaled_mm, shape: {k: 0}}
    expect: [mismatch, memory, nondeterministic]
    symptom:
      # The exact product is zero, and the memory can hold anything.
      - {output: d, unwritten: all, varies: all, nan: 50%, relative: 1e6}
      - {output: dbias, relative: 0.01}
    reason: On some CPUs, with k = 0, the FP8 product returns memory that it never wrote.
  - when:
      <<: *cpu
      backend_version: "<=2.13"
      op: sgd
      dtype: [{p: f16, g: f16, m: f16}, {p: bf16, g: bf16, m: bf16}]
      params: {master: false}
    expect: [mismatch, memory, nondeterministic]
    symptom:
      - {output: p_out, unwritten: all}
      - {when: {params: {first_step: true}}, output: m_out, finite: 20%, relative: 0.001}
      - {when: {params: {first_step: false}}, output: m_out, finite: 99.9%, relative: 1000, nan: 1%, varies: 2%}
    reason: The CPU's fused SGD is wrong in 16 bits, and reads past the end of its tensors.
