"""Networks that map data to images in one pass."""
