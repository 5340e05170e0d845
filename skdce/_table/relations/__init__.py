"""What holds between the columns of every fitted row, and how a changed row is made to keep it.

All of it runs in NumPy, on the few cells that a candidate changes.
"""
