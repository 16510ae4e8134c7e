"""What the refiner and the guard are shown, and how their replies are read."""
