"""Errors, files, cluster jobs and the JIT compiler: what knows nothing of networks."""
