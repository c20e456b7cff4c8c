"""Plain values and checks, which need no device."""
