"""What every other package uses: the clock, the console, safe file writes, and units."""
