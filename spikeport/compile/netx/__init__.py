"""lava-dl's network exchange format. A file means what lava-dl's own loader computes from it."""
