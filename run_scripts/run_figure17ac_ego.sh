#!/usr/bin/env bash
# The same as run_figure17ac.sh, with elastic training alone.
exec "$(dirname "$0")/python.sh" -m reproduction.conduct 17ac --ego "$@"
