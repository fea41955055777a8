"""Penalties, and the noise that the layers sample."""

__all__: list[str] = []
