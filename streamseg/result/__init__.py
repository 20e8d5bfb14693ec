"""Read access to a finished result: hierarchy cuts, tables, selections and drawing."""
