"""The Open Inference Protocol (`/v2`), as Triton's and KServe's clients speak it."""
