"""The built-in game. Importing this package loads neither NumPy nor Gymnasium."""
