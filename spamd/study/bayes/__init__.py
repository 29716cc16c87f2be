"""Cost-sensitive naive Bayes, after Androutsopoulos, Koutsias, Chandrinos and Spyropoulos (2000)."""
