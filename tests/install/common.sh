# shellcheck shell=bash
# What the tests of installed trees share. Each works in $work, outside the checkout.

export NCCL_CONF_FILE=none
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work" || exit

# same WHAT ACTUAL EXPECTED
same() {
  [[ $2 == "$3" ]] || { echo "FAILED: $1: expected '$3', got '$2'"; exit 1; }
}

# skip REASON: in CI, nothing may be skipped.
skip() {
  echo "SKIPPED: $1"
  [[ ${CI:-} == true ]] && exit 1
  exit 77
}

# build_project SOURCE_DIR PREFIX CXX: makes cmake/consumer and cmake/example through find_package.
build_project() {
  # shellcheck disable=SC2016
  sed -n '/^```cpp$/,/^```$/{/^```/!p}' "$1/README.md" >example.cpp
  cmake -S "$1/tests/install/project" -B cmake -DCMAKE_PREFIX_PATH="$2" \
    -DCMAKE_CXX_COMPILER="$3" -DEXAMPLE="$work/example.cpp" >/dev/null
  cmake --build cmake >/dev/null
}
