#!/usr/bin/env bash
# Figure 16: elastic training and the baselines on CUB and Pet.
exec "$(dirname "$0")/python.sh" -m elastic_keras.cli.experiment 16 "$@"
