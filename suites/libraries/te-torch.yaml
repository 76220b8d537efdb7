description: The backends of Transformer Engine's PyTorch package, and its known faults. docs/findings.md explains each.
# Named and set as in ROCm's CI. TE_CHECK_TE_ATTENTION keeps a fallback from passing as the kernel that was meant.
backends:
  auto: {base: te-torch}
  flash:
    base: te-torch
    env: {NVTE_FLASH_ATTN: 1, NVTE_FUSED_ATTN: 0, TE_CHECK_TE_ATTENTION: flash}
  fused:
    base: te-torch
    env: {NVTE_FLASH_ATTN: 0, NVTE_FUSED_ATTN: 1, TE_CHECK_TE_ATTENTION: fused}
  ck:
    base: fused
    env: {NVTE_FUSED_ATTN_CK: 1, NVTE_FUSED_ATTN_AOTRITON: 0, TE_CHECK_TE_ATTENTION: ck}
  aotriton:
    base: fused
    env: {NVTE_FUSED_ATTN_CK: 0, NVTE_FUSED_ATTN_AOTRITON: 1, TE_CHECK_TE_ATTENTION: aotriton}
  unfused:
    base: te-torch
    env: {NVTE_FLASH_ATTN: 0, NVTE_FUSED_ATTN: 0, TE_CHECK_TE_ATTENTION: unfused}
