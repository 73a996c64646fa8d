"""The search as Triton kernels. Importing this needs Triton."""
