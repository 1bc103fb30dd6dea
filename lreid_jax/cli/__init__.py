"""The `lreid` command."""
