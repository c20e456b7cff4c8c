"""From a product and a config to launches of the kernels in cl_kernels/."""
