"""A text with its annotations, and the readers and writers of files."""
