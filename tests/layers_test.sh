#!/usr/bin/env bash
# The check of layers refuses what it should. Usage: layers_test.sh SOURCE_DIR CMAKE
set -euo pipefail
source_dir=$1 cmake=$2
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

# check FILE HEADER: the check's verdict on a tree in which FILE includes HEADER.
check() {
  rm -rf "${work:?}"/*
  mkdir -p "$work"/{src/base,src/comm,perf,"$(dirname "$1")"}
  touch "$work"/{src/base/low.hpp,src/comm/high.hpp,perf/outside.hpp}
  echo "#include \"$2\"" >"$work/$1"
  "$cmake" -DROOT="$work" -P "$source_dir/cmake/CheckLayers.cmake" 2>&1 && echo passed || echo failed
}

[[ $(check src/exec/a.cpp base/low.hpp) == passed ]]
[[ $(check src/exec/a.cpp comm/high.hpp) == *"includes comm/high.hpp"*failed ]]
[[ $(check src/cli/a.cpp perf/outside.hpp) == *"includes perf/outside.hpp"*failed ]]
[[ $(check src/new/a.cpp base/low.hpp) == *"is in no layer"*failed ]]
