"""One sequence labeller, whose heads make it a tagger, an HMM, or a model of entities or of queries."""
