"""The log, its blobs, its locks and its caches, in a folder on this machine."""
