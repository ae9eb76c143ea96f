"""The one exception that is meant for users."""


class Tag2BoxError(Exception):
    """Something the user can put right. The message names the file, the cause and the remedy."""
