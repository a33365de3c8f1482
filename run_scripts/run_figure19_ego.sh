#!/usr/bin/env bash
# The same as run_figure19.sh, with elastic training alone.
exec "$(dirname "$0")/python.sh" -m reproduction.conduct 19 --ego "$@"
