"""The files that people write: settings, models and instructions."""
