#!/bin/sh
echo "riser: this wheel holds only the PyTorch backend for CPU tensors. Its build lacked a compiler" \
  "for Radeons (clang-22 or ROCm), CLI11 or Boost.Context. Install them, and build it again." >&2
exit 1
