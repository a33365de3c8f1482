#!/usr/bin/env bash
# Figure 16: elastic training and the baselines on CUB and Pet.
exec "$(dirname "$0")/python.sh" -m reproduction.conduct 16 "$@"
