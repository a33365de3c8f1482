"""A page for labelling the photos of a folder, with a model that learns from each label at once."""
