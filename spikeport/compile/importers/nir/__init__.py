"""The Neuromorphic Intermediate Representation, read with h5py so that old files open too."""
