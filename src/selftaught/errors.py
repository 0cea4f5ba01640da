"""The one exception that a user's mistake raises."""


class UserError(ValueError):
    """A mistake that the user can mend. The message names the file, the place and the remedy."""
