"""Turns wikitext into prose. Markup that cannot be rendered leaves a hole, whose sentence or bracket is dropped."""
