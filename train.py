"""The same as `elastic-keras train`."""

import sys

from elastic_keras.cli import main

if __name__ == "__main__":
    main(["train", *sys.argv[1:]])
