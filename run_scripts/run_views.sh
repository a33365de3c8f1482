#!/usr/bin/env bash
# The selected tensors over time, each tensor's timings, and the three importance metrics.
exec "$(dirname "$0")/python.sh" -m reproduction.conduct views "$@"
