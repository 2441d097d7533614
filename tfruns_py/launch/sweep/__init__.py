"""Running a script for many values of its flags."""
