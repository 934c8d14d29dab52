"""Real Lava, kept in a worker process behind this one seam."""
