"""How a job gets onto Ray, and how its progress and its result come back."""
