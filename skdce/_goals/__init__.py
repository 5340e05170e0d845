"""A target made concrete for some rows: its distance, when it holds, and the loss of each row."""
