"""The GANDALF network, its training, estimators and model files."""
