"""What every kernel needs: compiling, random bits, threads, devices, and the GPU's guard."""
