"""The commands. Each module imports the heavy parts only once its command runs."""
