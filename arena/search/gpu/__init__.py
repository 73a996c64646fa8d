"""The search as Triton kernels, for Hex. Importing this needs Triton."""
