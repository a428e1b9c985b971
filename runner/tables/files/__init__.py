"""From a file or a frame to a `RawTable`: a module for each format, and `reader` to choose among them."""
