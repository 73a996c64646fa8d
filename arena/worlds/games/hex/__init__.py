"""Hex, with its rules for the CPU, the GPU and the kit."""
