"""Runs convolutional networks in our own kernels, in fp32.

`tracing` watches a module's forward pass, `translating` turns its calls into layers, `building`
turns those into a program, and `running` is the kernel that runs one. Nothing is exported.
"""
