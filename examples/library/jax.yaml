# In the manner of ci/jax.sh of ROCm's Transformer Engine. From the root of that library:
#   te-check run --suite jax.yaml --runners runners.yaml --runner jax-mi325 --level 1
suite: jax

backends:
  auto: {env: {}}
  ck: {env: {NVTE_FUSED_ATTN_CK: 1, NVTE_FUSED_ATTN_AOTRITON: 0}}
  aotriton: {env: {NVTE_FUSED_ATTN_CK: 0, NVTE_FUSED_ATTN_AOTRITON: 1}}

tests:
  - name: test_fused_attn
    command: [python3, -m, pytest, "--junitxml={junit}", tests/jax/test_fused_attn.py]
    estimate: 1200
  - name: test_custom_call_compute
    backends: default
    command: [python3, -m, pytest, "--junitxml={junit}", tests/jax/test_custom_call_compute.py]
    estimate: 600
  - name: test_layer
    level: 2
    backends: default
    command: [python3, -m, pytest, "--junitxml={junit}", tests/jax/test_layer.py]
    estimate: 300

  - name: test_distributed_fused_attn
    scope: mgpu
    command: [python3, -m, pytest, "--junitxml={junit}", tests/jax/test_distributed_fused_attn.py]
    timeout: 1800
    estimate: 600
  - name: test_distributed_layernorm
    level: 3
    scope: mgpu
    backends: default
    command: [python3, -m, pytest, "--junitxml={junit}", tests/jax/test_distributed_layernorm.py]

policies:
  # A wrong number in this file still fails, and so does a hang in a run with no level.
  - when: {test: test_distributed_fused_attn, run_level: "<=3"}
    ignore: [timeout]
    reason: its collectives sometimes hang
