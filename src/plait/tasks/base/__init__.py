"""The contract of a task, and all that follows from it: training, prediction, scoring and saving."""
