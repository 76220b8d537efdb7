# shellcheck shell=bash
# Source this from the repository's root. It installs NVRTC, the HIP runtime with hipRTC, and a clang that knows
# gfx950, and sets the variables by which cargo and te-check find them. None of them needs a GPU.
toolchains=$PWD/target/toolchains

if [[ ! -d $toolchains/nvrtc ]]; then
  python3 -m pip install --quiet --no-deps --target "$toolchains/nvrtc" nvidia-cuda-nvrtc==13.0.88
fi

if [[ ! -f $toolchains/rocm/include/hip/hip_runtime_api.h ]]; then
  installer=$(command -v micromamba || command -v conda) || {
    echo "ci/toolchains.sh needs micromamba or conda, to install the HIP runtime" >&2
    exit 2
  }
  "$installer" create --yes --quiet --prefix "$toolchains/rocm" --override-channels -c conda-forge hip-runtime-amd=6.3.3
  # The package has no headers. hip-sys reads none, but takes this file as the sign of an installation.
  mkdir -p "$toolchains/rocm/include/hip"
  touch "$toolchains/rocm/include/hip/hip_runtime_api.h"
fi

if ! compgen -c ld.lld- | grep -x 'ld.lld-2[0-9]' >/dev/null || ! compgen -c clang- | grep -x 'clang-2[0-9]' >/dev/null; then
  as_root=()
  ((EUID == 0)) || as_root=(sudo)
  "${as_root[@]}" apt-get update -qq
  clang=$(apt-cache search --names-only '^clang-2[0-2]$' | cut -d' ' -f1 | sort | tail -1)
  "${as_root[@]}" apt-get install -y -qq --no-install-recommends "$clang" "lld-${clang#clang-}"
fi

export TE_CHECK_NVRTC=$toolchains/nvrtc/nvidia/cu13/lib HIP_PATH=$toolchains/rocm ROCM_PATH=$toolchains/rocm
