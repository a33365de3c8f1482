"""Train a classifier behind a cache, and keep its shape. It serves `finetune`, and the ladder's rounds."""
