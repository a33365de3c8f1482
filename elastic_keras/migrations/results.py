"""result.json of versions 1 to 6.

Most later fields have a default that stands for 'not recorded', so only a few have to be worked out.
"""

from typing import Any

from elastic_keras.common.files import plain
from elastic_keras.migrations import plans
from elastic_keras.tasks.multiclass.confusion import from_confusion


def migrated(version: int, stored: dict[str, Any]) -> dict[str, Any]:
    """The fields of the present version. Damaged ones raise LookupError, TypeError or ValueError."""
    fields = dict(stored)
    if version < 2:
        fields["source"] = {name: stored["settings"].get(name) for name in ("dataset", "data_dir")}
    if version < 4:
        derived = from_confusion(stored.get("confusion", []), stored["class_names"])
        fields = derived.as_fields() | fields
    if version < 6:
        fields["plan"] = plain(plans.of_result(stored))
    return fields
