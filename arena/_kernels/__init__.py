"""What every kernel needs: compiling, threads, devices, and the GPU's self-checks."""
