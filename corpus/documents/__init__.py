"""Takes the paragraphs out of HTML, PDF and Word. This runs in a confined process, so it imports little of ours."""


class UnreadableDocument(Exception):
    """The message names the cause and the way out. The caller puts the file's name before it."""
