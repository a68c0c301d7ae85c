"""What is measured of a reconstructor: lower bounds, each with the input that attains it."""
