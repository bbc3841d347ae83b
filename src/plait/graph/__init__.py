"""Variables, the factor protocol, graphs and the results of inference."""
