"""One short module for each command, wiring the parts together. `envfix` exports these as its library."""
