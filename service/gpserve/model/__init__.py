"""Tables in the user's units, to and from the arrays of `gpserve.gp`."""
