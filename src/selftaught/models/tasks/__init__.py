"""What a fine-tuned model can predict. Each task says how its labels are read, learned, scored and returned."""

from .answer import Answer
from .classify import Classify, MultiLabel
from .regress import Regress
from .similarity import Similarity
from .tag import Tag
from .task import Examples, Task

TASKS: dict[str, type[Task]] = {task.name: task for task in (Classify, MultiLabel, Regress, Tag, Answer, Similarity)}

__all__ = ["TASKS", "Examples", "Task"]
