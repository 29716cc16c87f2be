"""Takes over from another filter: imports its lists and rules, and compares its verdicts with ours.

An import never makes an entry or a rule wider or harsher than it was. What cannot be said as narrowly in our
terms is left out, and named.
"""
