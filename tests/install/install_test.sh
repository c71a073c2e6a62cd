#!/usr/bin/env bash
# Installs the build, moves it, and uses it from outside.
# Usage: install_test.sh SOURCE_DIR BUILD_DIR CXX TARGETS...
set -euo pipefail
source_dir=$1 build_dir=$2 cxx=$3
shift 3
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"

same() {
  [[ $2 == "$3" ]] || { echo "FAILED: $1: expected '$3', got '$2'"; exit 1; }
}
exports() { nm -DC --defined-only "$1" | cut -d' ' -f3-; }
other_needs() {
  readelf -d "$1" | sed -n 's/.*NEEDED.*\[\(.*\)\]/\1/p' |
    grep -vE '^(libstdc\+\+|libgcc_s|libc|libm|libdl|libpthread|ld-linux.*)\.so' || true
}

cmake --install "$build_dir" --prefix "$work/first" >/dev/null
mv first prefix
rccl=prefix/lib/riser/rccl/librccl.so.1

same "soname" "$(readelf -d $rccl | sed -n 's/.*SONAME.*\[\(.*\)\]/\1/p')" librccl.so.1
same "C exports" "$(exports $rccl | sort)" "$(grep -oE '\bnccl[A-Za-z]+\(' prefix/include/rccl/rccl.h | tr -d '(' | sort -u)"
same "foreign C++ exports" "$(exports prefix/lib/libriser.so | grep -vE '^(typeinfo (name )?for )?riser::' || true)" ""
for file in $rccl prefix/lib/libriser.so prefix/lib/riser/vgpu/libamdhip64.so.6 prefix/bin/riser-perf; do
  same "run-time needs of $file" "$(other_needs "$file")" ""
done
for target in "$@"; do
  [[ $target == virtual ]] || same "code for $target" "$(grep -acm1 "hipv4-amdgcn-amd-amdhsa--$target" $rccl)" 1
done

# librccl.so.1 alone, with and without HIP's header.
mkdir alone
cp $rccl alone/
for hip in -URISER_NO_HIP_HEADER -DRISER_NO_HIP_HEADER; do
  cc -std=c99 -Wall -Werror $hip -Iprefix/include "$source_dir/tests/install/consumer.c" alone/librccl.so.1 -o consumer
  same "C program" "$(RISER_DEVICE=host LD_LIBRARY_PATH=alone ./consumer)" "3.5 3.5"
done

# The README's example.
# shellcheck disable=SC2016
sed -n '/^```cpp$/,/^```$/{/^```/!p}' "$source_dir/README.md" >example.cpp
"$cxx" -std=c++20 -Wall -Werror -Iprefix/include example.cpp -Lprefix/lib -lriser -o example
same "README example" "$(LD_LIBRARY_PATH=prefix/lib ./example)" "3 30"

backend() { sed -n 's/.*"backend": "\(.*\)",/\1/p'; }
same "--virtual" "$(prefix/bin/riser-perf allreduce -e 64 --virtual p2p --json | backend)" virtual
same "LD_LIBRARY_PATH" "$(RISER_VGPU=no-p2p:3 LD_LIBRARY_PATH=prefix/lib/riser/vgpu \
  prefix/bin/riser-perf allreduce -e 64 --json | backend)" virtual
