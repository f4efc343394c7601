#!/usr/bin/env bash
# Everything that needs a GPU, most important first: benchmarks/gpu.sh DATA_DIR OUT_DIR [STEP ...]
# The steps are check, tests, grids, parts and papers. Running `papers` again resumes it.
set -euo pipefail
cd "$(dirname "$0")/.."
data=$1 out=$2
shift 2
mkdir -p "$out"
export PYTHONPATH="$PWD${PYTHONPATH:+:$PYTHONPATH}"

grid() {
  python -m graphgym_ext grid --config "configs/$1.yaml" --grid "configs/grids/$2.txt" \
    --repeat "$3" dataset.dir "$data" out_dir "$out/results"
}

steps=("$@")
[ $# -gt 0 ] || steps=(check tests grids parts papers)
for step in "${steps[@]}"; do
  case $step in
    check)
      python -m graphgym_ext check --accelerator cuda | tee "$out/check.txt" || true
      ;;
    tests)
      python -m pytest -q tests/train tests/ops tests/transforms | tee "$out/tests.txt"
      ;;
    grids)
      python benchmarks/grids.py --data "$data" --device cuda --json "$out/grids.json" | tee "$out/grids.md"
      ;;
    parts)
      python benchmarks/dcc.py --data "$data" --device cuda --out "$out/dcc.json"
      python benchmarks/dtps.py --device cuda --json "$out/dtps.json"
      python benchmarks/commands.py --device cuda | tee "$out/commands.md"
      # time_iter in this run's train/stats.json is the time of one LEDF-GCN epoch.
      python -m graphgym_ext train --cfg configs/ledf/cora_gcn.yaml \
        dataset.dir "$data" out_dir "$out/results" optim.max_epoch 2000 train.patience 0
      ;;
    papers)
      grid ledf/base ledf_table1 10
      grid adc/base adc_tu 100
      grid adc/molhiv adc_molhiv 5
      grid adc/peptides_func adc_peptides 5
      ;;
    *)
      echo "unknown step: $step" >&2
      exit 2
      ;;
  esac
done
