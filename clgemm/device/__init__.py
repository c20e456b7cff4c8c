"""Finding devices, and all that clgemm knows of their makers and drivers."""
