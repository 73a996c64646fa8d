"""Runs convolutional networks in our own kernels, in fp32.

`tracing` turns a module's forward pass into layers, `building` turns those into a program, and
`running` is the kernel that runs one. Nothing is exported.
"""
