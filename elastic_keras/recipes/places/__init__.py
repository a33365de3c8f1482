"""The ladder for tasks that look at each place of an image. Each has a `Method` here."""
