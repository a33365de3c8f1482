#!/usr/bin/env bash
# The same as run_figure16.sh, with elastic training alone.
exec "$(dirname "$0")/python.sh" -m elastic_keras.cli.experiment 16 --ego "$@"
