#!/usr/bin/env bash
# Figure 17 (a) and (c): five values of rho, the baselines and PruneTrain on CUB.
exec "$(dirname "$0")/python.sh" -m reproduction.conduct 17ac "$@"
