"""How runs look to people: as `terminal` text, as HTML `pages`, and as `plots`.

The first two share the `facts` about a run. A page has `charts` and `media`, and a plot's `points`
are drawn as a `figure`. Both take their `lines` from one place. Each file is imported by itself,
since they need different libraries.
"""
