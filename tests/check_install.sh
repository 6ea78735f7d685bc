#!/usr/bin/env bash
# Usage: check_install.sh PYTHON REQUIREMENT. Installs it with no extras, far from the checkout, and runs two commands.
set -euo pipefail
folder="$(mktemp -d)"
trap 'rm -rf "$folder"' EXIT
"$1" -m venv "$folder/env"
cd "$folder"
unset PYTHONPATH
env/bin/pip install -q "$2"

env/bin/boltzsim logz ising:4x4 --kT 1 | tee exact.txt
grep -q 32.698721 exact.txt
env/bin/boltzsim sample ising:3x3 --kT 3 -n 500 --seed 0 --out rows.csv
env/bin/boltzsim compare rows.csv --kT 0.5:2:4 --seed 0 --out comparison.h5
env/bin/boltzsim plot comparison.h5
if env/bin/boltzsim convert ising:3x3 model.bqm 2> message.txt; then exit 1; fi
grep -F 'pip install "boltzsim[dimod]"' message.txt
test -f env/lib/*/site-packages/boltzsim/py.typed
