"""The `cpu` back end: each program as one native function, generated as LLVM IR."""
