#!/usr/bin/env bash
# Profile this board with its CPU and GPU clocks pinned to every other frequency, for `fleet compare`.
# It changes nothing without --apply, and puts the limits back however it ends, short of SIGKILL.
# Run it without sudo, which it calls itself to set the clocks. Other flags go to `elastic-keras profile`.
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
  if [[ ${engine##*/} =~ gpu|gp10b|gv11b|ga10b && $engine != *-nvd-* && -r $engine/available_frequencies ]]; then gpus+=("$engine/"); fi
done
if ((${#cpus[@]} == 0)); then
  echo "error: this device lists no CPU frequencies under $sys, so there is nothing to sweep." >&2
  exit 1
fi

frequencies() { tr -s ' \n' '\n' <"${1}available_frequencies" | grep . | sort -rn; }
every_other() { # up to the lowest of these clocks' present limits, which the power mode sets
  local top
  top=$(for clock in "$@"; do cat "${clock}max_freq"; done | sort -n | head -n 1)
  frequencies "$1" | awk -v top="$top" '$1 <= top + 0 && count++ % 2 == 0'
}
cpu_steps=$(every_other "${cpus[@]}") gpu_steps=none
if ((${#gpus[@]})); then gpu_steps=$(every_other "${gpus[@]}"); fi
echo "CPU (kHz): ${cpu_steps//$'\n'/ }"
echo "GPU (Hz): ${gpu_steps//$'\n'/ }"
if ! $apply; then
  echo "Nothing was changed. To profile at each pair, add --apply."
  exit 0
fi

python="$(dirname "$0")/python.sh"
if [[ -n ${SUDO_USER:-} ]] && ! "$python" -c 'import importlib.util as u; exit(not u.find_spec("keras"))'; then
  echo "error: sudo has left your virtual environment. Run this without sudo; it asks when it needs to." >&2
  exit 1
fi

clocks=("${cpus[@]}" "${gpus[@]}") lows=() highs=()
for clock in "${clocks[@]}"; do
  if [[ ! -w ${clock}min_freq ]] && ! sudo -v; then
    echo "error: cannot write to ${clock}min_freq. That needs root, or the right to use sudo." >&2
    exit 1
  fi
  lows+=("$(<"${clock}min_freq")") highs+=("$(<"${clock}max_freq")")
done

put() { if [[ -w $2 ]]; then echo "$1" >"$2"; else echo "$1" | sudo tee "$2" >/dev/null; fi; }
limit() { # the minimum goes down first, since it may never lie above the maximum
  put "$(frequencies "$1" | tail -n 1)" "${1}min_freq"
  put "$3" "${1}max_freq"
  put "$2" "${1}min_freq"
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
    "$python" -m elastic_keras profile --samples 100 "${flags[@]}"
  done
done
