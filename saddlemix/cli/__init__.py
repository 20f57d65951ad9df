"""The `saddlemix` command."""
