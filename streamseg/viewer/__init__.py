"""A local web page that plays one result, and edits and exports its objects."""
