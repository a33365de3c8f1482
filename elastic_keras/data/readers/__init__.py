"""From the ways in which people keep labelled images to one `Listing`."""
