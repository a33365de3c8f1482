#!/usr/bin/env bash
# Profile every model on this device, into the checkout's profiles/. Takes the flags of profiler.py.
set -euo pipefail
here="$(dirname "$0")"
for word in "$@"; do
  if [[ $word == -h || $word == --help ]]; then exec "$here/python.sh" "$here/../profiler.py" --help; fi
done
for model in "resnet18" "resnet50 --weights hub" "resnet50 --weights keras" "vgg16" "mobilenetv2" "vit"; do
  # shellcheck disable=SC2086 # an entry is several words
  "$here/python.sh" "$here/../profiler.py" --profile_dir "$here/../profiles" "$@" --model $model
done
