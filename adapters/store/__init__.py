"""The log, its blobs, its locks and its caches. `EventLog` is the interface to all of them."""
