"""The networks, their adapters and their pretrained weights."""
