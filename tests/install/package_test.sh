#!/usr/bin/env bash
# Installs a package outside the checkout, and uses it with the checkout gone.
# Usage: package_test.sh SOURCE_DIR PACKAGE PYTHON_WITH_PIP OLD_SYSROOT
set -euo pipefail
source_dir=$1 package=$2 python=$3 sysroot=$4
# shellcheck source=tests/install/common.sh
source "$source_dir/tests/install/common.sh"

mkdir root
if [[ $package == *.whl ]]; then
  python3 -m venv --without-pip root
  "$python" -m pip --python root/bin/python install -q --no-index "$package"
  prefix=$work/root
  programs=$prefix/bin
elif [[ $package == *.tar.gz ]]; then
  tar -xzf "$package" -C root
  prefix=$(echo "$work"/root/riser-*)
  programs=$prefix/bin
else
  depends=$(dpkg-deb -f "$package" Depends)
  same "dependencies" "$(tr ',' '\n' <<<"$depends" | awk '{ printf "%s ", $1 }')" "libc6 libgcc-s1 libstdc++6 "
  dpkg-checkbuilddeps -I -d "$depends" /dev/null
  # This root has a database of its own, which lacks the dependencies that were just checked.
  private_dpkg() {
    PATH=$PATH:/usr/sbin:/sbin dpkg --root="$work/root" --log=dpkg.log --force-not-root --force-depends "$@" \
      >dpkg.out 2>&1 || { cat dpkg.out; exit 1; }
  }
  mkdir -p root/var/lib/dpkg/{info,updates}
  private_dpkg --install "$package"
  prefix=$work/root/opt/riser
  programs=$work/root/usr/bin
  same "files outside its prefix" "$(cd root && find usr ! -type d | sort | xargs)" "usr/bin/riser usr/bin/riser-perf"
fi

mapfile -t binaries < <(find "$prefix"/{bin/riser*,lib/riser,lib/libriser*} -type f \( -name '*.so*' -o -executable \) 2>/dev/null)
for file in "${binaries[@]}"; do
  same "search paths of $file" "$(readelf -d "$file" | grep PATH || true)" ""
  newest=$(readelf -V "$file" | cat - <(echo GLIBC_2.28) | grep -oE 'GLIBC_[0-9.]+' | sort -V | tail -n 1)
  same "glibc of $file" "$newest" GLIBC_2.28
  [[ $file != */libriser.so* ]] || continue
  same "C++ runtime of $file" "$(readelf -d "$file" | grep -E 'libstdc|libgcc_s' || true)" ""
  # Names alone, since ncclCommDump takes a std::unordered_map.
  same "C++ exports of $file" "$(nm -DC --defined-only "$file" | cut -d'(' -f1 | grep -E ' (std::|__cxa_|_Unwind|operator new)' || true)" ""
done
rccl=$prefix/lib/riser/rccl/librccl.so.1
same "targets" "$(grep -aoE 'hipv4-amdgcn-amd-amdhsa--gfx([0-9-]+generic|[0-9]+a?)' "$rccl" | sed 's/.*--//' | sort -u)" \
  "$(sed -n '/^set(RISER_ALL_TARGETS/,/)/p' "$source_dir/cmake/GpuTargets.cmake" | grep -oE 'gfx[^ )]+' | sort)"
same "librccl.so.1 is under 20 MB" "$(($(stat -Lc %s "$rccl") < 20000000))" 1

# A real load on glibc 2.28, with no C++ runtime in reach.
"$(dirname "$python")/$(uname -m)-conda-linux-gnu-gcc" -DRISER_NO_HIP_HEADER -I"$source_dir/include" -I"$source_dir/include/rccl" \
  "$source_dir/tests/install/consumer.c" "$rccl" -o old-consumer
same "C program on glibc 2.28" "$(RISER_DEVICE=host NCCL_DEBUG=none LD_BIND_NOW=1 "$sysroot"/lib64/ld-2.28.so \
  --inhibit-cache --inhibit-rpath '' --library-path "$sysroot/lib64:${rccl%/*}" ./old-consumer)" "3.5 3.5"

# The checkout is hidden from one command instead of removed.
unshare -rm true || skip "without user namespaces, the checkout cannot be hidden"
alone() {
  # shellcheck disable=SC2016
  unshare -rm sh -ec 'mount -t tmpfs none "$1"; shift; exec "$@"' - "$source_dir" "$@"
}
same "the hidden source" "$(alone ls -A "$source_dir")" ""
if [[ $package != *.whl ]]; then
  same "text that names the build" "$(grep -rIlF "$source_dir" "$prefix" || true)" ""
  same "the MPI shims" "$(cd "$prefix/lib" && echo libriser_mpi*.so)" "libriser_mpi.so libriser_mpich.so"
  build_project "$source_dir" "$prefix" c++
  same "C program" "$(RISER_DEVICE=host alone cmake/consumer)" "3.5 3.5"
  same "README example" "$(alone cmake/example)" "3 30"
fi
cp -r "$source_dir/tests/cli" .
for subject in install run; do
  RISER_CLI=$prefix/bin/riser CXX=c++ alone python3 -B cli/${subject}_test.py 2>log || { cat log; exit 1; }
done
allreduce() { alone "$programs/riser-perf" allreduce --ranks 2 -e 64 --json "$@" | sed -n 's/.*"backend": "\(.*\)",/\1/p'; }
backend=$(RISER_DEVICE=host allreduce)
same "riser-perf on the host" "$backend" host
backend=$(allreduce --virtual p2p)
same "riser-perf on virtual cards" "$backend" virtual
alone "$programs/riser" topo --json >/dev/null

if [[ $package == *.deb ]]; then
  private_dpkg --purge riser
  same "files left" "$(find root -path root/var -prune -o ! -type d -print)" ""
fi
