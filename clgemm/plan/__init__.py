"""The planners: from views and options to a Plan, a printable value that needs no device."""
