"""ElasticTrainer's profiling command."""

from elastic_keras.cli import original_profiler

if __name__ == "__main__":
    original_profiler()
