"""How work is run: threads, clusters, chunks, caches and compiled kernels."""
