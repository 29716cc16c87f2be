"""Skeletons: names and domains that a hurried reader would take for each other get the same one."""

import re
import unicodedata

from spamd.mail.domains import registered_domain, unicode_host

# Cyrillic, Greek and phonetic letters that are drawn as Latin ones.
FOREIGN_TWINS = "АВЕКМНОРСТХУЅІЈаеорсухѕіјԁԛԝһӏкΑΒΕΖΗΙΚΜΝΟΡΤΥΧοανιρυκɑɡ"
TO_LATIN = str.maketrans(FOREIGN_TWINS, "ABEKMHOPCTXYSIJaeopcyxsijdqwhlkABEZHIKMNOPTYXoavipukag")
_LATIN_TWINS = str.maketrans("i1|ıł0ø5đ", "llllloosd")
_TWIN_PAIRS = (("rn", "m"), ("vv", "w"))
_DOUBLED = re.compile(r"(.)(?=\1)")
_ASIDE = re.compile(r"\([^()]*+\)|\[[^\[\]]*+\]|\S*@\S*")
_WORD = re.compile(r"[^\W_]++")
_TITLES = frozenset("dr mr mrs ms prof".split())
_LONGEST_NAME = 200
# What firms put around their names in From, in the main European languages.
_OFFICE_WORDS = frozenset(
    """
    account accounts admin administrator ag alert alerts assistance atendimento bank billing card care center
    centre client cliente clientes clienti clients co com confirmation corp customer customers delivery
    department dept desk email equipe equipo express from gift giveaway gmbh help helpdesk hr id inc info it
    konto kundendienst kundenservice llc ltd mail mailbox member members membership net no noreply notice
    notices notification notifications offer offers official online order orders org parcel payment payments
    payroll perks portal postmaster prime promo renewal reply reward rewards secure security securite
    seguridad server service services servicio servizio shipping sicherheit soporte store stores suporte
    support survey system team the tracking update updates verification wallet webmail welcome your
    """.split()
)


def _plain(text: str) -> str:
    """Return the text in Latin lower-case letters, without accents or invisible characters."""
    if not text.isascii():
        letters = unicodedata.normalize("NFKD", text).translate(TO_LATIN)
        text = "".join(letter for letter in letters if unicodedata.category(letter) not in ("Mn", "Cf"))
    return text.casefold()


def outline(word: str) -> str:
    """Return the look of a word in lower case, which is the same for `paypal` and `paypa1`."""
    word = word.translate(_LATIN_TWINS)
    for pair, letter in _TWIN_PAIRS:
        word = word.replace(pair, letter)
    return _DOUBLED.sub("", word)


def name_words(name: str) -> list[str]:
    """Return a display name's words in plain lower-case letters, without remarks in brackets or addresses."""
    return _WORD.findall(_plain(_ASIDE.sub(" ", name[:_LONGEST_NAME])))


def name_core(words: list[str]) -> list[str]:
    """Return what says who is meant: `Your Example Support Team` gives `example`."""
    return [word for word in words if word not in _OFFICE_WORDS]


def name_skeleton(name: str) -> str:
    """Return the same for `Ann Lee`, `LEE, Ann (Sales)` and `Dr. Аnn L. Lee`.

    Return nothing for a single Latin word, such as `Ann` or `Support`, which too many share.
    """
    found = name_words(name)
    words = [word for word in found if word not in _TITLES and (len(word) > 1 or not word.isascii())]
    if len(words) == 1 and words[0].isascii():
        return ""
    return " ".join(sorted(map(outline, words)))


def domain_skeleton(host: str) -> str:
    """Return the same for `example.org` and `mail.examp1e.co.uk`: the outline of its name."""
    return outline(_plain(unicode_host(registered_domain(host).partition(".")[0])).replace("-", ""))
