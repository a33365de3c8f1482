"""The model that a recipe is given: one in Keras, or a named backbone that is stored ready for LiteRT."""
