"""Special cases."""
