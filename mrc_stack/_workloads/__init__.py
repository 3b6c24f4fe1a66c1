"""Traffic to run on a fabric."""
