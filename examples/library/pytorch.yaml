# In the manner of ci/pytorch.sh of ROCm's Transformer Engine. From the root of that library:
#   te-check run --suite pytorch.yaml --runners runners.yaml --runner pytorch-mi325 --level 1
suite: pytorch

# With no `base`, a backend is only the environment of the command tests.
backends:
  auto: {env: {}}
  flash: {env: {NVTE_FLASH_ATTN: 1, NVTE_FUSED_ATTN: 0}}
  ck: {env: {NVTE_FLASH_ATTN: 0, NVTE_FUSED_ATTN_CK: 1, NVTE_FUSED_ATTN_AOTRITON: 0}}
  aotriton: {env: {NVTE_FLASH_ATTN: 0, NVTE_FUSED_ATTN_CK: 0, NVTE_FUSED_ATTN_AOTRITON: 1}}
  unfused: {env: {NVTE_FLASH_ATTN: 0, NVTE_FUSED_ATTN: 0}}

tests:
  # Under each backend.
  - name: test_numerics
    command: [python3, -m, pytest, "--junitxml={junit}", tests/pytorch/test_numerics.py]
    estimate: 900

  # Under the default backend alone.
  - name: attention/test_attention
    backends: default
    command: [python3, -m, pytest, "--junitxml={junit}", tests/pytorch/attention/test_attention.py]
    estimate: 600
  - name: import
    backends: default
    command: [python3, -c, import transformer_engine.pytorch]
    timeout: 120
    estimate: 10
  - name: test_checkpoint
    backends: default
    # It loads the checkpoints that its first step saves.
    command:
      - sh
      - -ec
      - |
        python3 tests/pytorch/test_checkpoint.py --save-checkpoint all --checkpoint-dir "$TE_CHECK_TMP"
        python3 -m pytest --junitxml="$TE_CHECK_JUNIT" tests/pytorch/test_checkpoint.py
    env: {NVTE_TEST_CHECKPOINT_ARTIFACT_PATH: "{tmp}"}
    junit: "{junit}"
  - name: test_numerics.triton
    level: 3
    backends: default
    command: [python3, -m, pytest, "--junitxml={junit}", tests/pytorch/test_numerics.py]
    env: {NVTE_USE_RMSNORM_TRITON: 1, NVTE_USE_LAYERNORM_TRITON: 1}
    estimate: 900

  # It measures time, so it needs a quiet machine.
  - name: benchmark_attention
    level: 3
    backends: default
    exclusive: true
    command: [python3, benchmarks/attention/benchmark_attention_rocm.py]

  - name: distributed/test_numerics
    level: 2
    scope: mgpu
    backends: default
    command: [python3, -m, pytest, "--junitxml={junit}", tests/pytorch/distributed/test_numerics.py]
    timeout: 1800
    estimate: 600
