"""A folder for each outside thing. All of it is private; the public names are in `refold`."""
