"""How runs look to people. It offers `terminal` text, `html` pages, and matplotlib `plots`.

Each of the three is imported by itself, since they need different libraries.
"""
