"""The kinds of job that the page teaches. Each is a module here, a line in `JOBS`, and one in page/jobs/."""

from elastic_keras.tasks import DEFAULT_TASK, DETECTION_TASK, INSPECTION_TASK
from elastic_keras.teach.jobs.classes import Classes
from elastic_keras.teach.jobs.inspection import Inspection
from elastic_keras.teach.jobs.job import Job
from elastic_keras.teach.jobs.objects import Objects

JOBS: dict[str, type[Job]] = {DEFAULT_TASK: Classes, INSPECTION_TASK: Inspection, DETECTION_TASK: Objects}
"""By the name of the task that `train` has for it."""
