"""The neurons that a chip has of its own. Each is one file here, and one entry in `catalog`."""
