"""The best number of attributes and its TCR, as Androutsopoulos and others published them for PU1."""

from spamd.study.bayes.corpus import BARE, BOTH, LEMMATIZER, STOP_LIST

BEST = {
    1: {BARE: (50, 4.90), STOP_LIST: (50, 4.95), LEMMATIZER: (100, 4.29), BOTH: (100, 4.53)},
    9: {BARE: (100, 2.20), STOP_LIST: (150, 2.28), LEMMATIZER: (100, 2.83), BOTH: (100, 2.56)},
    999: {BARE: (700, 0.15), STOP_LIST: (700, 0.15), LEMMATIZER: (50, 0.11), BOTH: (600, 0.11)},
}
KEYWORD_RULES = {1: 2.01, 9: 1.40, 999: 0.04}
