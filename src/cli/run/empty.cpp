// A library with nothing in it. `riser run` makes copies that need other libraries.
