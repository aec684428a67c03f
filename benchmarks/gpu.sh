#!/usr/bin/env bash
# The speed benchmarks on one GPU, with random weights of the papers' shapes. It needs the
# benchmarks' data (JAXUDA_DATA) and no network. Install ".[cuda,dev]" with a CUDA build of PyTorch.
#
#   benchmarks/gpu.sh [OUTPUT_FOLDER]
#
# It is meant to end within 10 minutes, and stops what is left at 9.5. It has never run on a GPU.
set -uo pipefail
cd "$(dirname "$0")/.."
out=${1:-runs/gpu}
python=${PYTHON:-.venv/bin/python}
mkdir -p "$out"
# JAX would otherwise take most of the memory, and leave the peer none.
export HF_HUB_OFFLINE=1 XLA_PYTHON_CLIENT_PREALLOCATE=false
"$python" -c 'import jax, torch; assert jax.default_backend() == "gpu" and torch.cuda.is_available()' ||
    { echo "Both JAX and PyTorch must see a GPU." >&2; exit 2; }

status=0
part() {
    local name=$1 left=$((570 - SECONDS))
    shift
    echo "## $name"
    if ((left <= 0)) || ! timeout "$left" "$python" "$@" | tee "$out/$name.txt"; then
        echo "$name failed, or ran out of time." >&2
        status=1
    fi
}

part precision -m benchmarks.precision --large
part stacks launch.py bench --config feuda/amazon --config.model.dtype=bfloat16 \
    --random_weights --stage classification --runs 1,60 --steps 50
part peer -m benchmarks.compare --large --steps 10
part compiled -m benchmarks.compare --large --steps 10 --compile classification masking
exit $status
