"""Arithmetic on profiles and budgets: what a step costs, and how to spend a given time."""
