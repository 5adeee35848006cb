"""Tables in, masked arrays out, and back: the only place that knows about columns and files."""
