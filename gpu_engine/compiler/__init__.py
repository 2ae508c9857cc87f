"""From a graph to fused kernels over one arena. Nothing here depends on the device."""
