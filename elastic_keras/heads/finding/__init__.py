"""The solved head that finds objects: one ridge regression for their centres, and one for their shapes."""
