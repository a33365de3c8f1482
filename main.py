"""ElasticTrainer's training command: its recipe, flags, defaults and files."""

from elastic_keras.cli import original_main

if __name__ == "__main__":
    original_main()
