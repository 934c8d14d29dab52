"""Torch modules made of SLAYER's blocks. They train in integers, and so give a Program."""
