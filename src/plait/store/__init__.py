"""The model file, and the migrations that keep the files of every release loading."""
