"""Pictures, pages and safe text."""
