"""From a column of times to even steps, and from those to the periods of the splits."""
