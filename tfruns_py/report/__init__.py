"""Shows runs to people: as text in a terminal, as HTML pages, and as matplotlib figures.

`listing` and `terminal` make the text, and `pages` the HTML with its `charts` and `media`. Both
take a run's details from `facts` and `lineage`. `plots` chooses what `figure` draws, and `lines`
has the arithmetic on curves. Import each module directly, since they need different libraries.
"""
