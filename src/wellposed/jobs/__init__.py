"""Work that is larger than memory or one process: items, resume and sharding."""
