"""The query language. Strings (`parser`) and column objects build one tree of `expressions`."""
