"""What an update changed. This is the field `update` of result.json."""

from msgspec import Struct


class ClassChange(Struct, kw_only=True):
    """One output's images and scores, in the parent run and in the new one."""

    name: str
    examples_before: int | float | None = None
    examples_after: int | float | None = None
    estimated_before: float | None = None
    estimated_after: float | None = None
    test_before: float | None = None
    test_after: float | None = None


class Update(Struct, kw_only=True):
    """`test_before` and `test_after` are the task's main metric of both models, on the `compared_examples`:
    the test images of the classes that both know. `taught_examples` are test images that were trained on.
    """

    parent: str
    new_examples: int
    classes: list[ClassChange]
    corrected_examples: int = 0
    taught_examples: int = 0
    compared_examples: int = 0
    test_before: float | None = None
    test_after: float | None = None
