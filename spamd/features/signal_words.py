"""The words behind the named signals, in the main European languages."""

import re

_WORDS = {
    "dollar": """
        $ € £ ¥ ₽ ₹ ₴ ₺ ₿ usd eur gbp chf sek nok dkk pln czk huf rub btc kr zł kč dollar dollars dólar
        dólares dollari dollaro dolarów dolarů dollaria euro euros euroa sterling kronor kroner korun
        złotych forint franken francs bitcoin bitcoins доллар долларов евро рублей руб гривень ευρώ
        δολάρια
    """,
    "winner": """
        winner winners gewinner gewinnerin gagnant gagnante gagnants ganador ganadora ganadores
        vincitore vincitrice vincitori vencedor vencedora ganhador ganhadora winnaar winnaars vinnare
        vinnaren vinner vinneren vinder vinderen voittaja zwycięzca zwycięzcą vítěz výherce víťaz
        nyertes câștigător castigator победитель победителем переможець νικητής kazanan
    """,
    "password": """
        password passwords passwort kennwort contraseña contrasena senha wachtwoord lösenord lösenordet
        passord passordet adgangskode kodeord salasana salasanasi hasło hasła heslo hesla jelszó
        jelszavát parola parolă пароль пароля κωδικός şifre
    """,
    "inherit": """
        inherit inherits inherited inheriting inheritance inheritor heir heirs erbe erben erbschaft
        héritage héritier hériter herencia heredero heredar eredità erede ereditare herança herdeiro
        herdar erfenis erfgenaam arv arvet ärva arving arvinge perintö perillinen spadek spadkobierca
        dědictví dědic örökség moștenire наследство наследник спадщина κληρονομιά miras
    """,
}
SIGNAL_OF_WORD = {word.encode(): signal for signal, words in _WORDS.items() for word in words.split()}
PASSWORD_PHRASES = (b"mot de passe", b"palavra passe")

REPLY_PREFIX = re.compile(
    r"(?:\[[^\]]{1,40}\]\s*)?(?:re|aw|sv|vs|antw|odp|r|rif|res|ynt|vá|απ|отв|ответ)(?:\[\d{1,3}\])?\s?:", re.I
)

FILE_KINDS = {
    suffix: kind
    for kind, suffixes in {
        "attach_program": "apk bat chm cmd com cpl dll docm exe hta img iso jar js lnk msi one pif ps1 "
        "scr vbs wsf xlsm",
        "attach_archive": "7z ace arj bz2 cab gz rar tar tgz xz zip",
        "attach_document": "doc docx ods odt pdf ppt pptx rtf xls xlsx",
        "attach_page": "htm html shtml svg xhtml",
    }.items()
    for suffix in suffixes.split()
}
