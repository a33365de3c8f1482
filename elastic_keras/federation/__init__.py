"""Many boards train one model, over Flower. No photo leaves its board."""
