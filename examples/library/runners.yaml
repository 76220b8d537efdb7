# A library's own runners. As in ROCm's scripts, each framework has its backends at each level, the default first,
# and a higher level is no superset of a lower one.
x-pytorch: &pytorch
  gpus: 4
  backends:
    1: [auto]
    2: [ck, aotriton]
    # Take `flash` out on a machine that has no flash-attn.
    3: [ck, flash, aotriton, unfused]
  # Without it, Python imports the source folder transformer_engine/ in place of the installed package.
  env: {PYTHONSAFEPATH: 1}
  probe: [python3, -c, "import torch; assert torch.ones(8, device='cuda').sum().item() == 8"]
x-jax: &jax
  gpus: 4
  backends:
    1: [ck]
    3: [auto, aotriton]
  env: {PYTHONSAFEPATH: 1, XLA_PYTHON_CLIENT_PREALLOCATE: "false"}
  probe: [python3, -c, "import jax; assert jax.device_put(jax.numpy.ones(8), jax.devices('gpu')[0]).sum() == 8"]

runners:
  pytorch-mi325: {<<: *pytorch, arch: gfx942, labels: [linux-te-mi30x-4]}
  pytorch-mi355: {<<: *pytorch, arch: gfx950, labels: [linux-te-mi35x-4]}
  jax-mi325: {<<: *jax, arch: gfx942, labels: [linux-te-mi30x-4]}
  jax-mi355: {<<: *jax, arch: gfx950, labels: [linux-te-mi35x-4]}
