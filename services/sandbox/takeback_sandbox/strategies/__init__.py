"""The ways to make a sandbox, one module for each. `choose.py` lists them."""
