"""The measurements behind the docs' figures. docs/performance.md says how to run them."""
