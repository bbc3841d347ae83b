"""All that a task of your own needs. "Writing a task" in the manual shows how."""

from plait.features.scorer import Head as Head
from plait.features.weights import widened as widened
from plait.features.weights import zeros as zeros
from plait.metrics.report import Metric as Metric
from plait.metrics.tags import TagMetric as TagMetric
from plait.metrics.texts import SpanMetric as SpanMetric
from plait.tasks.base.batch import Encoded as Encoded
from plait.tasks.base.batch import TaskGraph as TaskGraph
from plait.tasks.base.options import Flag as Flag
from plait.tasks.base.settings import learnt as learnt
from plait.tasks.base.task import Task as Task
from plait.tasks.base.words import WordTask as WordTask
