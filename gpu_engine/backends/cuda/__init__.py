"""The `cuda` back end: CUDA C through CuPy, cuBLAS for large products, a step in one graph."""
