"""From a graph to another tool's format."""
