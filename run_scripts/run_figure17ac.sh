#!/usr/bin/env bash
# Figure 17 (a) and (c): five values of rho, the baselines and PruneTrain on CUB.
exec "$(dirname "$0")/python.sh" -m elastic_keras.cli.experiment 17ac "$@"
