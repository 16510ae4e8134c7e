"""The store for a team or a fleet: events, blobs and locks in one PostgreSQL database."""
