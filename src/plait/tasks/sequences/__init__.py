"""What the models that label words share: the tagger, the HMM and the intent model."""
