"""The head that inspects parts: what good ones look like at each place, and how far an image is from that."""
