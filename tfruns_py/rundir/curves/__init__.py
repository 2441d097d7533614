"""From the points in a run's event files to its named curves."""
