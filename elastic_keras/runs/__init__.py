"""One run, from its settings to its folder; and the paper's experiments, as lists of runs."""
