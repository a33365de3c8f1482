"""What the formats of boxes share: shapes as a file states them, and the way from there to a listing."""
