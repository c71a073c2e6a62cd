#!/usr/bin/env bash
# Installs the Python package from a git URL, and from the wheel that this built, and runs allreduce
# from each. This Python has PyTorch, so the wheel has the backend for CPU tensors too.
# Usage: pip_test.sh SOURCE_DIR PYTHON [PIP_OPTION...]
set -euo pipefail
source_dir=$1 python=$2
shift 2
# shellcheck source=tests/install/common.sh
source "$source_dir/tests/install/common.sh"

[[ -x $python ]] || skip "RISER_PYTHON names no Python with PyTorch"

# A commit of the working tree as it is now.
git init -q repository
in_repository() { git -C repository --work-tree="$source_dir" -c user.name=test -c user.email= "$@"; }
in_repository add -A
in_repository commit -q --no-verify --no-gpg-sign -m test

# pip_in ENVIRONMENT ARGUMENT...: installs into a new one, which sees PyTorch.
pip_in() {
  "$python" -m venv --system-site-packages --without-pip "$1"
  "$1/bin/python" -m pip install -v --no-index --no-build-isolation --cache-dir "$work/cache" "${@:2}" \
    >pip.log 2>&1 || { cat pip.log; exit 1; }
}

mkdir clones
TMPDIR=$work/clones pip_in from-git "$@" "git+file://$work/repository@$(in_repository rev-parse HEAD)"
mv "$(find cache -name 'riser-*.whl')" .
rm -rf repository clones cache
pip_in from-wheel riser-*.whl

same "the wheel's files" "$("$python" -m zipfile -l riser-*.whl | grep -oE '^riser/[^. ]+' | LC_ALL=C sort | xargs)" \
  "riser/__init__ riser/_backend riser/_library riser/_region riser/_rendezvous riser/_tensors riser/torch-version"
same "search paths" "$(readelf -d from-wheel/lib/python*.*[0-9][0-9]/site-packages/riser/*.so | grep PATH || true)" ""
cp "$source_dir/tests/install/all_reduce.py" .
for environment in from-git from-wheel; do
  same "allreduce $environment" "$($environment/bin/python -I all_reduce.py)" "3.0 30.0 from $environment"
  $environment/bin/riser perf allreduce -e 64 --virtual p2p | grep -q 'Out of bounds values : 0 OK'
done
