"""The daemon. `supervisor` shows its processes, and `screening` how one message is scored.

`filtering` carries out the decision as a milter, and `spamc` gives it to Exim and spamc.
"""
