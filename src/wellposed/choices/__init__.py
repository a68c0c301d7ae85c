"""From a user's `Settings` to a `Plan`, and from a plan to a method."""
