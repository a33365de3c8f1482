#!/usr/bin/env bash
# Figure 15: elastic training and the baselines on CUB, Pet and Dogs.
exec "$(dirname "$0")/python.sh" -m elastic_keras.cli.experiment 15 "$@"
