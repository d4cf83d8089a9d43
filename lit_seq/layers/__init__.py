"""The building blocks of the networks, as the papers state them. What makes them fast is in `kernels`."""
