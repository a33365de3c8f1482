"""Use `cli.summary.summarise`, which prints this table."""

from elastic_keras.reports.tables import boards  # noqa: F401
