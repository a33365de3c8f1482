#!/usr/bin/env bash
# The fast recipe against stock Keras's full fine-tuning, in about three minutes.
exec "$(dirname "$0")/python.sh" -m benchmarks.demo "$@"
