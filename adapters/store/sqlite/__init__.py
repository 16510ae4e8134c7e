"""The default store: a SQLite file, with blobs and locks beside it in the home."""
