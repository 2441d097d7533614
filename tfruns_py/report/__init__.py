"""How runs look to people: as `terminal` text, as HTML `pages`, and as `charts`.

The first two share the `facts` about a run. Each file is imported by itself, since they need
different libraries.
"""
