"""The response of any model, and where its slopes come from."""
