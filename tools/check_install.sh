#!/usr/bin/env bash
# Installs the last commit as a wheel, as an sdist and from a git URL, each into a clean
# environment, and runs the demo outside the checkout.
set -euo pipefail
repository=$(cd "$(dirname "$0")/.." && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
export PIP_QUIET=2 PIP_DISABLE_PIP_VERSION_CHECK=1

git clone --quiet "$repository" source
python3 -m venv builder
builder/bin/pip install build
builder/bin/python -m build --outdir dist source > build.log 2>&1 || { cat build.log; exit 1; }

for origin in dist/*.whl dist/*.tar.gz "git+file://$work/source"; do
    python3 -m venv --clear user
    user/bin/pip install --no-compile "$origin"
    user/bin/mrc demo > demo.log
    test "$(grep -c verified demo.log)" = 5
    test -s "$(user/bin/mrc wireshark path)"
    user/bin/mrc run link-failure --wire memory > /dev/null
    for file in py.typed include/mrc_path_policy.h; do
        test -e user/lib/python*/site-packages/mrc_stack/"$file"
    done
    echo "${origin##*/} installs and runs"
done
