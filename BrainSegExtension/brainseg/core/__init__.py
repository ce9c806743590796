"""What every layer shares: errors, grids, masks, structures, findings and the result record."""
