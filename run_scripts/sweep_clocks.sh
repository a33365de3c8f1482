#!/usr/bin/env bash
# Profile this board with its CPU and GPU clocks pinned to every other frequency, for `fleet compare`.
# It changes nothing without --apply, and puts the limits back however it ends, short of SIGKILL.
# Other flags go to `elastic-keras profile`.
set -euo pipefail
shopt -s nullglob
sys=${SYSFS:-/sys}

apply=false flags=()
for word in "$@"; do
  if [[ $word == --apply ]]; then apply=true; else flags+=("$word"); fi
done

# Each entry is the start of a clock's file names: add min_freq, max_freq or available_frequencies.
cpus=() gpus=()
for policy in "$sys"/devices/system/cpu/cpufreq/policy*; do
  if cat "$policy/scaling_available_frequencies" >/dev/null 2>&1; then cpus+=("$policy/scaling_"); fi
done
for engine in "$sys"/class/devfreq/*; do
  if [[ ${engine##*/} =~ gpu|gp10b|gv11b|ga10b && -r $engine/available_frequencies ]]; then gpus+=("$engine/"); fi
done
if ((${#cpus[@]} == 0)); then
  echo "error: this device lists no CPU frequencies under $sys, so there is nothing to sweep." >&2
  exit 1
fi

frequencies() { tr -s ' \n' '\n' <"${1}available_frequencies" | grep . | sort -rn; }
every_other() { frequencies "$1" | awk 'NR % 2'; }
cpu_steps=$(every_other "${cpus[0]}") gpu_steps=none
if ((${#gpus[@]})); then gpu_steps=$(every_other "${gpus[0]}"); fi
echo "CPU (kHz): ${cpu_steps//$'\n'/ }"
echo "GPU (Hz): ${gpu_steps//$'\n'/ }"
if ! $apply; then
  echo "Nothing was changed. To profile at each pair, run this as root with --apply."
  exit 0
fi

clocks=("${cpus[@]}" "${gpus[@]}") lows=() highs=()
for clock in "${clocks[@]}"; do
  if [[ ! -w ${clock}min_freq || ! -w ${clock}max_freq ]]; then
    echo "error: cannot write to ${clock}min_freq. Run this as root." >&2
    exit 1
  fi
  lows+=("$(<"${clock}min_freq")") highs+=("$(<"${clock}max_freq")")
done

limit() { # the minimum goes down first, since it may never lie above the maximum
  frequencies "$1" | tail -n 1 >"${1}min_freq"
  echo "$3" >"${1}max_freq"
  echo "$2" >"${1}min_freq"
}
restore() {
  set +e
  for i in "${!clocks[@]}"; do limit "${clocks[i]}" "${lows[i]}" "${highs[i]}"; done
  echo "Restored the clock limits."
}
trap restore EXIT
trap 'exit 1' HUP INT TERM

for cpu in $cpu_steps; do
  for gpu in $gpu_steps; do
    for clock in "${cpus[@]}"; do limit "$clock" "$cpu" "$cpu"; done
    for clock in "${gpus[@]}"; do limit "$clock" "$gpu" "$gpu"; done
    echo "Profiling at CPU $cpu, GPU $gpu."
    "$(dirname "$0")/python.sh" -m elastic_keras profile --samples 100 "${flags[@]}"
  done
done
