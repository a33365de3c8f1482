#!/usr/bin/env bash
# Figure 15 (a) and (d): elastic training and the baselines on CUB.
exec "$(dirname "$0")/python.sh" -m reproduction.conduct 15ad "$@"
