"""The lifelong methods. docs/extending.md shows how to add one.

A method's class and settings load without JAX, so that every config does. Each piece of its work
is imported when it is asked for, which also keeps training code out of inference.
"""
