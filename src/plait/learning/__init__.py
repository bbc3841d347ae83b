"""Linear scorers, the two trainers, and model files."""
