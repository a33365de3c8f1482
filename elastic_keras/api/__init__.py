"""`adapt` and `finetune`: the fast recipe for a model and data of the user's own."""
