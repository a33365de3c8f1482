#!/usr/bin/env bash
# The same as run_figure16.sh, with elastic training alone.
exec "$(dirname "$0")/python.sh" -m reproduction.conduct 16 --ego "$@"
