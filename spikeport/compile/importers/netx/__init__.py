"""lava-dl's .net files, read straight to a Program."""
