"""Files <-> arrays and geometry."""
