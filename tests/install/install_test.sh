#!/usr/bin/env bash
# Installs the build, moves it, and uses it from outside.
# Usage: install_test.sh SOURCE_DIR BUILD_DIR CXX TARGETS...
set -euo pipefail
source_dir=$1 build_dir=$2 cxx=$3
shift 3
# shellcheck source=tests/install/common.sh
source "$source_dir/tests/install/common.sh"

exports() { nm -DC --defined-only "$1" | cut -d' ' -f3-; }
other_needs() {
  readelf -d "$1" | sed -n 's/.*NEEDED.*\[\(.*\)\]/\1/p' |
    grep -vE '^(libstdc\+\+|libgcc_s|libc|libm|libdl|libpthread|ld-linux.*)\.so' || true
}

cmake --install "$build_dir" --prefix "$work/first" >/dev/null
mv first prefix
rccl=prefix/lib/riser/rccl/librccl.so.1

same "soname" "$(readelf -d $rccl | sed -n 's/.*SONAME.*\[\(.*\)\]/\1/p')" librccl.so.1
same "exports" "$(nm -D --defined-only $rccl | cut -d' ' -f2- | sort)" \
  "$(sed -E '/^#/d; /^(nccl|msccl)/{p; s/^/p/}' "$source_dir/tests/install/exports.txt" | sed 's/^/T /' | sort)"
same "declared but not exported" "$(grep -hoE '\b(nccl|msccl)[A-Z]\w+\(' prefix/include/rccl/*.h | tr -d '(' |
  grep -vxFf <(exports $rccl | cut -d'(' -f1) || true)" ""
same "librccl.so" "$(readlink prefix/lib/riser/rccl/librccl.so)" librccl.so.1
for major in 5 7; do
  same "HIP $major's soname" "$(readlink prefix/lib/riser/vgpu/libamdhip64.so.$major)" libamdhip64.so.6
done
same "foreign C++ exports" "$(exports prefix/lib/libriser.so | grep -vE '^(typeinfo (name )?for )?riser::' || true)" ""
for file in $rccl prefix/lib/libriser.so prefix/lib/riser/vgpu/libamdhip64.so.6 prefix/bin/riser-perf; do
  same "run-time needs of $file" "$(other_needs "$file")" ""
done
for target in "$@"; do
  same "code for $target" "$(grep -acm1 "hipv4-amdgcn-amd-amdhsa--$target" $rccl)" 1
done

# librccl.so.1 alone, with and without HIP's header.
mkdir alone
cp $rccl alone/
for hip in -URISER_NO_HIP_HEADER -DRISER_NO_HIP_HEADER; do
  cc -std=c99 -Wall -Werror $hip -Iprefix/include -Iprefix/include/rccl "$source_dir/tests/install/consumer.c" alone/librccl.so.1 -o consumer
  same "C program" "$(RISER_DEVICE=host LD_LIBRARY_PATH=alone ./consumer)" "3.5 3.5"
done

cc -std=c99 -pedantic -Wall -Wextra -Werror -DRISER_NO_HIP_HEADER -fsyntax-only prefix/include/rccl/*.h
"$cxx" -std=c++11 -Wall -Werror -fsyntax-only -x c++ prefix/include/rccl/*.h

# The README's example.
build_project "$source_dir" "$work/prefix" "$cxx"
"$cxx" -std=c++20 -Wall -Werror -Iprefix/include example.cpp -Lprefix/lib -lriser -o example
same "README example" "$(LD_LIBRARY_PATH=prefix/lib ./example)" "3 30"

# Both again through each kind of package, which must find the libraries by themselves.
check_built() {
  same "C program by $1" "$(RISER_DEVICE=host "$1/consumer")" "3.5 3.5"
  same "README example by $1" "$("$1/example")" "3 30"
}
check_built cmake
cmake --install cmake --prefix installed >/dev/null
check_built installed/bin
same "empty search paths" "$(readelf -d installed/bin/consumer | grep -E 'PATH.*(\[:|::|:\])' || true)" ""

# As rccl-tests' Makefile uses NCCL_HOME, and as MPICH uses --with-rccl.
home=$work/prefix/lib/riser/rccl
for folder in "$home" "$home/lib"; do
  cc -std=c99 -include nccl.h -I"$home/include" "$source_dir/tests/install/consumer.c" -L"$folder" -Wl,-rpath,"$folder" -lrccl -o consumer
  same "C program from $folder" "$(RISER_DEVICE=host ./consumer)" "3.5 3.5"
done

mkdir pkg-config
flags_of() { PKG_CONFIG_PATH=$work/prefix/lib/pkgconfig pkg-config --cflags --libs "$1" >"$1.flags"; }
flags_of "rccl"
flags_of "riser"
cc -std=c99 "$source_dir/tests/install/consumer.c" @rccl.flags -o pkg-config/consumer
"$cxx" -std=c++20 example.cpp @riser.flags -o pkg-config/example
check_built pkg-config

backend() { sed -n 's/.*"backend": "\(.*\)",/\1/p'; }
same "--virtual" "$(prefix/bin/riser-perf allreduce -e 64 --virtual p2p --json | backend)" virtual
same "LD_LIBRARY_PATH" "$(RISER_VGPU=no-p2p:3 LD_LIBRARY_PATH=prefix/lib/riser/vgpu \
  prefix/bin/riser-perf allreduce -e 64 --json | backend)" virtual
