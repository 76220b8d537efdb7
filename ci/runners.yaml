# The CI machine types. This file is built into te-check; `--runners FILE` takes another. docs/ci.md has the format.
runners:
  linux-mi325-8:
    arch: gfx942
    gpus: 8
    backends: [hip]
  linux-mi355-8:
    arch: gfx950
    gpus: 8
    backends: [hip]
  linux-h100:
    arch: sm90
    backends: {1: [cuda], 3: [cuda, emu]}
    env: {CUDA_DEVICE_ORDER: PCI_BUS_ID}
  linux-b200:
    arch: sm100
    backends: {1: [cuda], 3: [cuda, emu]}
    env: {CUDA_DEVICE_ORDER: PCI_BUS_ID}
  linux-sm120:
    arch: sm120
    backends: {1: [cuda], 3: [cuda, emu]}
    env: {CUDA_DEVICE_ORDER: PCI_BUS_ID}
  linux-cpu:
    arch: cpu
    emulates: [sm90, gfx942]
    backends: [emu]
    labels: [ubuntu-24.04]
    shards: 2
