"""Joint parsing and alignment."""

from plait.tasks.joint.model import JointModel as JointModel
from plait.tasks.joint.model import JointParse as JointParse
