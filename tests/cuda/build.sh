#!/usr/bin/env bash
# Installs what is missing, compiles the kernels with nvcc, and fills build/cuda with all that
# build/cuda/run.sh needs on a machine with an NVIDIA card. Without nvcc, the exit status is 77.
set -euo pipefail
cd "$(dirname "$0")/../.."
source scripts/common.sh

has_bridge() { configure release && compiles release tests/cuda/api.cpp; }

need_build_packages libgmock-dev libgtest-dev
if ! has_bridge; then
  need_nvcc
  cmake --preset release -U 'CUDA*' >/dev/null
fi
if ! has_bridge; then
  echo "The bridge needs GoogleTest, and the nvcc of CUDA 12.8 or later on PATH." >&2
  exit 77
fi

build release cuda-bridge riser-cli riser-perf
install -D -t build/cuda tests/cuda/run.sh build/release/tests/cuda/libamdhip64.so.6 \
  build/release/bin/{riser,riser-perf}
echo "On a machine with an NVIDIA card, run build/cuda/run.sh. That folder may be copied there."
