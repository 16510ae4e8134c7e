"""refold as an Agent Client Protocol agent, for editors."""
