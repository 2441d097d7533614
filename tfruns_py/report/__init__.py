"""How runs look to people: as `terminal` text, as HTML `pages`, and as matplotlib `plots`.

The first two share the `facts` about a run, and the last two its `charts`. Each file is imported by
itself, since they need different libraries.
"""
