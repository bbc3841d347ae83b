"""The label model: from several annotators or rules to one posterior."""
