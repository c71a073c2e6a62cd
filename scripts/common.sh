# shellcheck shell=bash
# What the scripts share. Source it from the repository's root.

# need_packages PACKAGE...: installs the missing ones on Debian, and lists them elsewhere.
need_packages() {
  if ! command -v apt-get >/dev/null; then
    echo "This is not Debian, so nothing is installed. Riser needs the equivalents of: $*" >&2
    return
  fi
  local package missing=() available=() as_root=()
  for package in "$@"; do
    [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] ||
      missing+=("$package")
  done
  ((${#missing[@]})) || return 0

  if ((EUID != 0)); then
    if ! command -v sudo >/dev/null; then
      echo "There is no sudo. If the build fails, install as root: ${missing[*]}" >&2
      return
    fi
    as_root=(sudo)
  fi
  "${as_root[@]}" apt-get update -qq
  for package in "${missing[@]}"; do
    if [[ $(LC_ALL=C apt-cache policy "$package") =~ Candidate:\ [0-9] ]]; then
      available+=("$package")
    else
      echo "This system has no package $package; going on without it." >&2
    fi
  done
  ((${#available[@]})) || return 0
  echo "Installing ${available[*]}"
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
    apt-get install -y -qq --no-install-recommends "${available[@]}" >/dev/null
}

# need_conda_packages NAME PACKAGE...: installs programs that Debian lacks from conda-forge, into
# build/conda/NAME. Where it cannot, the tests that need them skip, and CI fails.
need_conda_packages() {
  local folder=$PWD/build/conda/$1 tool
  shift
  [[ $(cat "$folder/.packages" 2>/dev/null) != "$*" ]] || return 0
  if tool=$(command -v micromamba || command -v conda); then
    echo "Installing $* from conda-forge"
    rm -rf "$folder"
    if "$tool" create -q -y -p "$folder" --override-channels -c conda-forge "$@" >/dev/null; then
      echo "$*" >"$folder/.packages"
      return
    fi
    rm -rf "$folder"
  fi
  echo "Neither micromamba nor conda could install $*, so its tests cannot run." >&2
  [[ ${CI:-} != true ]]
}

need_build_packages() {
  need_packages g++ cmake ninja-build python3 libboost-context-dev libcli11-dev libfmt-dev \
    libhwloc-dev libhwy-dev libibverbs-dev nlohmann-json3-dev clang-22 clang-tools-22 lld-22 \
    llvm-22 "$@"
}

need_test_packages() {
  # Debian's old HIP must not come between a machine and its own ROCm.
  local hip_headers=(libamdhip64-dev)
  if [[ -d ${ROCM_PATH:-/opt/rocm} ]]; then hip_headers=(); fi
  need_build_packages libbenchmark-dev libgmock-dev libgtest-dev libopenmpi-dev openmpi-bin \
    gfortran graphviz iproute2 "${hip_headers[@]}" "$@"
  need_conda_packages pytorch 'pytorch=2.14=cpu*' pip scikit-build-core
}

need_full_test_packages() {
  local soft_roce=(busybox-static cpio ibverbs-providers kmod qemu-system-x86 xz-utils)
  need_test_packages dpkg-dev git libclang-rt-22-dev pkgconf "${soft_roce[@]}"
  need_mpich
  need_nvcc
}

# Its Fortran modules need conda-forge's compiler.
need_mpich() { need_conda_packages mpich mpich=5 gfortran_impl_linux-64=15; }

need_nvcc() { need_conda_packages cuda cuda-nvcc-impl=13.0; }

# configure PRESET: in CI, warnings and missing test libraries are errors. GPU_TARGETS_TO_BUILD
# replaces the targets that the build folder had.
configure() {
  local options=() python=$PWD/build/conda/pytorch/bin/python cuda=$PWD/build/conda/cuda
  if [[ ${CI:-} == true ]]; then options+=(-DRISER_STRICT=ON); fi
  if [[ -x $python ]]; then options+=(-DRISER_PYTHON="$python"); fi
  if [[ -x $cuda/bin/nvcc ]]; then options+=(-DCUDAToolkit_ROOT="$cuda"); fi
  if [[ -n ${GPU_TARGETS_TO_BUILD:-} ]]; then options+=(-DRISER_GPU_TARGETS="$GPU_TARGETS_TO_BUILD"); fi
  cmake --preset "$1" "${options[@]}" | { grep 'Riser:' || true; }
}

# compiles PRESET FILE: whether the preset found what that file needs.
compiles() { grep -q "$2" "build/$1/compile_commands.json"; }

# build PRESET [TARGET...]
build() {
  local preset=$1
  shift
  configure "$preset"
  cmake --build --preset "$preset" --parallel "$(nproc)" ${1:+--target} "$@"
}
