"""Edge classifiers, the rules that adjust their scores, and model files."""
