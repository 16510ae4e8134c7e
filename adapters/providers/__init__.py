"""Models over HTTP: a pure encoder and stream decoder for each API, around one transport."""
