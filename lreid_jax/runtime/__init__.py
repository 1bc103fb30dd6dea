"""Devices, hosts, files, buckets, signals and progress."""
