"""Help in choosing budgets: what they buy, and how many rows they need."""
