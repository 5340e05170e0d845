"""Tree ensembles, read from their libraries and restated on the table's own variables."""
