#!/usr/bin/env bash
# Runs the papers' experiments at their own size on one core, the most telling first.
#
#   benchmarks/papers.sh FOLDER
#
# The first call copies the last commit into FOLDER and installs it there, so the checkout may
# change meanwhile. A later call resumes. Each finished part is copied into this checkout's
# results/. CORE names the core, and PYTHON the interpreter.
set -euo pipefail
checkout=$(cd "$(dirname "$0")/.." && pwd)
mkdir -p "${1:?Name a folder outside the checkout.}"
cd "$1"

if [ ! -e installed ]; then
    rm -rf tree && mkdir tree
    git -C "$checkout" archive HEAD | tar -x -C tree
    "${PYTHON:-python3}" -m venv env
    env/bin/pip install --quiet --editable tree
    git -C "$checkout" rev-parse HEAD >installed
fi

part() {
    local config=$1 folder=runs/$2
    taskset -c "${CORE:-$(($(nproc --all) - 1))}" \
        env/bin/python tree/launch.py --config "$config" --workdir "$folder" "$3"
    PYTHONPATH=tree env/bin/python -m benchmarks.accuracy.keep --results "$checkout/results" "$config" "$folder"
}
cepc() { part cepc/incident_paper "$1" "--config.sweep.pairs=$1"; }
feuda() { part feuda/gpt2_paper "gpt2_seed$1" "--config.sweep.seeds=$1"; }

cepc explosion
cepc hurricane
feuda 0
cepc flood
cepc quake
feuda 1
feuda 2
