"""Simulated machines, and the pipelines that the demo sends their records through."""
