"""`refold report`: the log as one HTML file that needs nothing else."""
