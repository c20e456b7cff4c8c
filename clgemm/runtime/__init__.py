"""Everything that talks to OpenCL: devices, programs, memory and launches."""
