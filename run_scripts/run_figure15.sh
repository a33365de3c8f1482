#!/usr/bin/env bash
# Figure 15: elastic training and the baselines on CUB, Pet and Dogs.
exec "$(dirname "$0")/python.sh" -m reproduction.conduct 15 "$@"
