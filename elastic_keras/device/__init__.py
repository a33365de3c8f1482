"""What this device is, and what it does while it works: memory, power, heat, load and swap."""
