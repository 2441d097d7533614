"""How runs look to people: as a `listing` or other `terminal` text, HTML `pages`, and `plots`.

A terminal and a page share the `facts` about a run. A page has `charts` and `media`, and a plot's
`points` are drawn as a `figure`. Both take their `lines` from one place. Each file is imported by
itself, since they need different libraries.
"""
