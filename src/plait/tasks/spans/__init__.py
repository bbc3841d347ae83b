"""What entities and slots share: spans that overlap, are long or lie inside words, and their values and roles."""
