"""What a metric would be over the whole population, from the rows whose label happened to be observed."""
