"""The fast recipe. Start reading at `ladder`."""
