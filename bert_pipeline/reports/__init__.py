"""Presents results to people: Markdown for artifacts, the HTML report, the model card and the verdict."""
