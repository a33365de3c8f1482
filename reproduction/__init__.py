"""ElasticTrainer's experiments and figures. The scripts in run_scripts/ call them, from a checkout."""
