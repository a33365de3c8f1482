"""Figures, drawn from results and profiles."""
