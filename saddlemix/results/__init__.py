"""The arrays that every solver fills in, and their tables and plots."""
