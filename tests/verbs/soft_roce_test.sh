#!/usr/bin/env bash
# usage: soft_roce_test.sh TRANSPORT_TESTS NETWORK_TESTS
# Boots one guest with Soft-RoCE devices, and runs there every test that needs them.
set -euo pipefail

if [[ -z ${RXE_VM:-} ]]; then
  cycles=${RISER_TEST_CYCLES:-1}
  status=0
  RXE_VM_CPUS=1 RXE_VM_TIMEOUT=$((600 * cycles)) "$(dirname "$0")/../../scripts/rxe-vm" \
    env RISER_TEST_CYCLES="$cycles" RISER_TEST_ROUND="${RISER_TEST_ROUND:-}" "$0" "$@" || status=$?
  if ((status == 77)) && [[ ${CI:-} == true ]]; then exit 1; fi
  exit "$status"
fi

# Loading libraries is most of what a rank costs here, and these serve no device of the guest's.
find /etc/libibverbs.d -name '*.driver' ! -name rxe.driver -delete
rm -f /usr/lib/*/hwloc/*.so

# A filter that matches nothing fails.
run() {
  "$1" --gtest_filter="$2" 2>&1 | tee /dev/stderr | grep -F '[       OK ]' >/dev/null
}

# Those that mostly wait have devices of their own, and run beside the rest.
jobs=()
for filter in '*verbs*:SoftRoce.*' 'SoftRoceWireFaults.*' 'SoftRoceFaults.*'; do
  run "$1" "$filter" &
  jobs+=($!)
done
status=0
for job in "${jobs[@]}"; do wait "$job" || status=1; done
if ((RISER_TEST_CYCLES > 1)); then run "$2" 'All/WireFaults.*verbs*' || status=1; fi
exit "$status"
