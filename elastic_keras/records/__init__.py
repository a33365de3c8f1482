"""The typed records that are stored as JSON. msgspec reads and checks them."""
