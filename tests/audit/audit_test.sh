#!/usr/bin/env bash
# Shows that the audit rejects bad kernels, on one target of each generation.
# Usage: audit_test.sh SOURCE_DIR LLVM_BIN COMPILER FLAGS...
set -euo pipefail
source_dir=$1 tools=$2
shift 2
compiler=("$@")
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

# expect VERDICT RULES SOURCE FLAGS...: an empty verdict means that the audit must pass.
expect() {
  local verdict=$1 rules=$2 status=0
  shift 2
  "${compiler[@]}" --offload-arch="$target" --no-gpu-bundle-output "$@" \
    -I"$source_dir/include" -I"$source_dir" -o "$work/kernel.hsaco"
  python3 -B "$source_dir/scripts/audit" --tools "$tools" "$rules" "$work/kernel.hsaco" \
    2>"$work/log" || status=$?
  if [[ -z $verdict && $status == 0 ]] || [[ -n $verdict && $status == 1 && $(<"$work/log") == *"$verdict"* ]]; then
    return
  fi
  echo "FAILED on $target: expected '${verdict:-a pass}' from $*, got status $status:"
  cat "$work/log"
  exit 1
}

# expect_with_edit VERDICT SED_SCRIPT: audits the primitives with a damaged device header.
expect_with_edit() {
  mkdir -p "$work/include/riser/device"
  sed "$2" "$source_dir/include/riser/device/radeon.hpp" >"$work/include/riser/device/radeon.hpp"
  expect "$1" primitives "$source_dir/src/kernels/primitives.cpp" -I"$work/include"
}

bad=$source_dir/tests/audit/bad_kernels.cpp
slow=$source_dir/tests/audit/slow_kernels.cpp
for target in gfx1030 gfx1100 gfx1201; do
  expect "" collective "$bad" -DFLAW=0
  expect "hostcall buffer" collective "$bad" -DFLAW=1
  expect "scratch memory" collective "$bad" -DFLAW=2
  expect "indirect call" collective "$bad" -DFLAW=3
  expect "read-modify-write atomic" collective "$bad" -DFLAW=4
  expect "fuses arithmetic" collective "$bad" -DFLAW=5
  expect "might not all run at once" collective "$bad" -DFLAW=7
  expect "" launchable "$bad" -DFLAW=4
  expect "is missing" primitives "$bad" -DFLAW=0

  expect "" fast "$slow"
  expect "instructions for its passes" fast "$slow" -DLONG_PASS
  expect "beyond (2000,)" fast "$slow" -DLONG_CODEC
  expect "bytes of code" fast "$slow" -DSMALL_FLAW=1
  expect "to first store, where 80" fast "$slow" -DSMALL_FLAW=2
  expect "in longest wave, where 300" fast "$slow" -DSMALL_FLAW=3
  expect "counts 2 barriers" fast "$slow" -DSMALL_FLAW=4
  expect "too few loads in flight (1)" fast "$slow" -DSERIAL_LOADS
  expect "under 128 bits" fast "$slow" -DNARROW_STORE
  expect "3 round trips" fast "$slow" -DPOINTER_CHASE

  expect_with_edit "" ""
  expect_with_edit "primitive_release lacks" '/__ATOMIC_RELEASE, ""/d'
  expect_with_edit "primitive_acquire lacks" 's/__ATOMIC_ACQUIRE, ""/__ATOMIC_ACQUIRE, "workgroup"/'
  expect_with_edit "primitive_load_system lacks" 's/__HIP_MEMORY_SCOPE_SYSTEM/__HIP_MEMORY_SCOPE_WAVEFRONT/'
done
expect "nothing waits for" launchable "$bad" -DFLAW=6
expect "where 96 should do" fast "$slow" -DGREEDY
expect "" collective "$slow" -DGREEDY
expect "riser_collectives is missing" fast "$bad" -DFLAW=0
expect "3 round trips" fast "$slow" -DAWAITED_STORE
expect "136 bytes of arguments" fast "$slow" -DSMALL_FLAW=5
expect "acts on a whole cache" fast "$slow" -DSMALL_FLAW=6
expect "loads in flight, so" fast "$slow" -DSMALL_FLAW=7
expect "riser_small_all_gather waits for 3 round trips" fast "$slow" -DSMALL_FLAW=8
expect "read-modify-write atomic" collective "$bad" -DFLAW=8
expect "marks no bulk loop" fast "$slow" -DUNMARKED
expect "marks no way to a first store" fast "$slow" -DALL_ASIDE

for target in gfx906 gfx90a; do
  expect "hostcall buffer" collective "$bad" -DFLAW=1
  expect "scratch memory" collective "$bad" -DFLAW=2
  expect "read-modify-write atomic" collective "$bad" -DFLAW=4
  expect "might not all run at once" collective "$bad" -DFLAW=7
  expect_with_edit "" ""
  expect_with_edit "primitive_release lacks" '/__ATOMIC_RELEASE, ""/d'
  expect_with_edit "primitive_acquire lacks" 's/__ATOMIC_ACQUIRE, ""/__ATOMIC_ACQUIRE, "workgroup"/'
  expect_with_edit "primitive_load_system lacks" 's/__HIP_MEMORY_SCOPE_SYSTEM/__HIP_MEMORY_SCOPE_WAVEFRONT/'
done
target=gfx90a expect_with_edit "primitive_seal lacks" '/s_waitcnt vmcnt/d'
target=gfx90a expect "nothing waits for" launchable "$bad" -DFLAW=6
target=gfx90a expect_with_edit "primitive_acquire lacks 'buffer_invl2'" 's/__ATOMIC_ACQUIRE, ""/__ATOMIC_ACQUIRE, "agent"/'
target=gfx906:xnack- expect "only one setting" collective "$bad" -DFLAW=0
target=gfx942 expect "no instruction sequences are known" primitives "$bad" -DFLAW=0

echo "not a code object" >"$work/junk"
if python3 -B "$source_dir/scripts/audit" --tools "$tools" collective "$work/junk" 2>/dev/null; then
  echo "FAILED: the audit passed a file that is no code object"
  exit 1
fi
