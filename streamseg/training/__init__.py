"""Model training from labeled clips."""
