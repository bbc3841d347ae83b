"""Models of measurements, with Gaussian variables, all learnt by EM."""
