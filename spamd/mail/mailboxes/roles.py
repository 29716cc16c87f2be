"""What a mailbox is for: by its special-use flag, else by its name; in a Gmail export, by the labels."""

import functools
import json
import re
import unicodedata
from contextlib import suppress
from pathlib import Path
from typing import Literal

from spamd.mail.headers import read_headers
from spamd.mail.mailboxes.servers import dovecot_settings

FolderRole = Literal["Junk", "Trash", "Sent", "Drafts"]
MailClass = Literal["ham", "spam"]

# As Thunderbird, Outlook, Apple Mail and Gmail have them. Drafts takes in all that has not been sent.
_NAMES: dict[FolderRole, str] = {
    "Junk": """
        junk, junk mail, junk email, spam, spam mail, bulk mail, spamverdacht, unerwünscht, werbung,
        courrier indésirable, courriers indésirables, indésirable, indésirables, pourriel, pourriels,
        correo no deseado, no deseado, correo basura, correu brossa, posta indesiderata, indesiderata,
        lixo eletrônico, lixo electrónico, e-mail de lixo, correio não solicitado, indesejado,
        indesejadas, ongewenste e-mail, ongewenst, ongewenste berichten, ongewenste reclame, reclame,
        skräppost, skräp, uønsket mail, uønsket e-mail, uønsket post, uønsket, søppelpost,
        useriøs e-post, roskaposti, roskapostit, wiadomości-śmieci, niechciane, nevyžádaná pošta,
        nevyžádaná, nevyžiadaná pošta, levélszemét, kéretlen, e-mail nedorit, mesaje nesolicitate,
        önemsiz e-posta, gereksiz e-posta, gereksiz, istenmeyen, спам, нежелательная почта,
        небажана пошта, ανεπιθύμητα, ανεπιθύμητη αλληλογραφία, דואר זבל, ספאם, البريد غير الهام,
        البريد العشوائي, الرسائل غير المرغوب فيها, 迷惑メール, 迷惑, 垃圾邮件, 垃圾郵件, 垃圾信件, 정크,
        정크 메일, 스팸, 스팸함, 스팸 편지함, อีเมลขยะ, จดหมายขยะ, thư rác, email sampah, स्पैम""",
    "Trash": """
        trash, bin, deleted, deleted items, deleted messages, deleted mail, papierkorb, gelöscht,
        gelöschte elemente, gelöschte objekte, corbeille, éléments supprimés, messages supprimés,
        papelera, elementos eliminados, paperera, cestino, posta eliminata, lixeira, lixo,
        caixote do lixo, itens excluídos, itens eliminados, prullenbak, prullenmand, verwijderde items,
        papperskorg, papperskorgen, borttaget, borttagna objekt, papirkurv, slettet post,
        slettede elementer, roskakori, poistetut, kosz, elementy usunięte, koš, odstraněná pošta,
        odstránené položky, kuka, törölt elemek, coș de gunoi, elemente șterse, çöp, çöp kutusu,
        silinmiş öğeler, корзина, удалённые, кошик, видалені, κάδος απορριμμάτων, απορρίμματα,
        διαγραμμένα, אשפה, פריטים שנמחקו, المهملات, سلة المهملات, العناصر المحذوفة, ゴミ箱, ごみ箱,
        削除済みアイテム, 已删除邮件, 已删除, 废纸篓, 废件箱, 垃圾箱, 垃圾桶, 刪除的郵件, 휴지통,
        지운 편지함, ถังขยะ, thùng rác, sampah, ट्रैश""",
    "Sent": """
        sent, sent items, sent messages, sent mail, gesendet, gesendete elemente, gesendete objekte,
        envoyés, envoyé, éléments envoyés, messages envoyés, enviados, enviado, enviadas,
        elementos enviados, enviats, posta inviata, inviata, inviati, itens enviados, e-mails enviados,
        correio enviado, verzonden, verzonden items, verzonden berichten, verstuurd, skickat, skickade,
        sendt, sendte, sendt post, sendte elementer, sendte mails, sendt e-post, lähetetyt,
        lähetetyt viestit, wysłane, elementy wysłane, odeslané, odeslaná pošta, odoslané, odoslaná pošta,
        elküldött, elküldött elemek, elküldött levelek, trimise, mesaje trimise, elemente trimise,
        gönderilmiş öğeler, gönderilmiş postalar, gönderilenler, gönderilen, отправленные, надіслані,
        απεσταλμένα, נשלח, דואר יוצא, פריטים שנשלחו, البريد المرسل, العناصر المرسلة, 送信済み,
        送信済みメール, 送信済みアイテム, 送信済みトレイ, 已发送, 已发送邮件, 已发邮件, 已发送消息,
        已发出邮件, 寄件備份, 已傳送, 보낸 편지함, ส่งแล้ว, đã gửi, thư đã gửi, terkirim, भेजे गए""",
    "Drafts": """
        drafts, draft, outbox, unsent, unsent messages, entwürfe, entwurf, postausgang, brouillons,
        brouillon, boîte d'envoi, borradores, borrador, bandeja de salida, esborranys, bozze,
        posta in uscita, rascunhos, rascunho, caixa de saída, concepten, postvak uit, utkast, utkorg,
        kladder, udbakke, utboks, luonnokset, wersje robocze, kopie robocze, robocze, szkice, koncepty,
        piszkozatok, ciorne, schițe, taslaklar, черновики, исходящие, чернетки, πρόχειρα, טיוטות,
        المسودات, 下書き, 送信トレイ, 草稿, 草稿箱, 发件箱, 寄件匣, 임시 보관함, 보낼 편지함, ร่างจดหมาย,
        thư nháp, draf, ड्राफ़्ट""",
}
_THUNDERBIRD_FLAGS: dict[FolderRole, int] = {
    "Junk": 0x40000000,
    "Trash": 0x100,
    "Sent": 0x200,
    "Drafts": 0x400C00,
}
_SPECIAL_USES: dict[str, FolderRole] = {f"\\{role}".lower(): role for role in _NAMES}
# Thunderbird numbers a name that it has used before.
_FILE_SUFFIXES = re.compile(r"(?:-\d)?(?:\.sbd|\.mbox|\.mbx|\.gz|\.bz2|\.xz|\.zst)*$", re.IGNORECASE)
_IMAP_UTF7 = re.compile(r"&([A-Za-z0-9+,]+)-")
# Takeout's headers come first.
_TAKEOUT_OPENING = re.compile(rb"X-(?:GM-THRID|Gmail-Labels):", re.IGNORECASE)
_GMAIL_LABEL = re.compile(r'"[^"]*"|[^,]+')


def role_of(path: str, machine: Path = Path("/")) -> FolderRole | None:
    """Return a folder's role. One of Maildir++, such as `.Trash.2025`, has that of a folder above it."""
    name = _FILE_SUFFIXES.sub("", path.rpartition("/")[2])
    levels = name.split(".") if name.startswith(".") else name.split(".")[-1:]
    roles = _roles(machine)
    return next(filter(None, (roles.get(_folded(level)) for level in (name, *levels))), None)


def is_junk_folder(name: str) -> bool:
    return role_of(name) == "Junk"


def thunderbird_roles(folder: str) -> dict[str, FolderRole]:
    """Return by name the mailboxes in a folder of a Thunderbird profile that it has flagged as special."""
    for profile in Path(folder).parents:
        with suppress(OSError, ValueError, AttributeError, TypeError):
            if (cache := profile / "folderCache.json").is_file():
                # The profile may have been copied from anywhere, Windows included.
                place = re.compile(rf"/{re.escape(str(Path(folder).relative_to(profile)))}/([^/]+)\.msf$")
                return {
                    found[1] + suffix: role
                    for key, entry in json.loads(cache.read_bytes()).items()
                    if (found := place.search("/" + key.replace("\\", "/")))
                    for role, flags in _THUNDERBIRD_FLAGS.items()
                    if entry.get("flags", 0) & flags
                    for suffix in ("", ".sbd")
                }
    return {}


def gmail_misfit(raw: bytes, path: str, kind: MailClass) -> str | None:
    """Return why a message of a Google Takeout mbox is not of that kind, or None if it is."""
    if not _TAKEOUT_OPENING.match(raw):
        return None
    header = read_headers(raw)[0].text("x-gmail-labels")
    labels = {_folded(label) for label in _GMAIL_LABEL.findall(header)}
    # Takeout names the export of one label after it, and then the user has chosen that label.
    chosen = _folded(_FILE_SUFFIXES.sub("", path.rpartition("/")[2]))
    roles = {_roles(Path("/")).get(label) for label in labels - {chosen}}
    if kind == "spam":
        return None if "Junk" in roles or chosen in labels or not labels else "not labelled Spam"
    return next((f"labelled {'Spam' if role == 'Junk' else role}" for role in _NAMES if role in roles), None)


@functools.cache
def _roles(machine: Path) -> dict[str, FolderRole]:
    roles = {_folded(name): role for role, names in _NAMES.items() for name in names.split(",")}
    for section, key, value in dovecot_settings(machine):
        if section.startswith("mailbox ") and key in ("special_use", "mailbox_special_use"):
            name = _folded(re.split(r"[/.]", section.removeprefix("mailbox "))[-1])
            for use in _SPECIAL_USES.keys() & value.lower().split():
                roles[name] = _SPECIAL_USES[use]
    roles.pop("", None)
    return roles


def _folded(name: str) -> str:
    """Return a name without IMAP's encoding, case, accents, spaces and punctuation."""
    name = _IMAP_UTF7.sub(
        lambda run: f"+{run[1].replace(',', '/')}-".encode().decode("utf-7", "replace"), name
    )
    return "".join(filter(str.isalnum, unicodedata.normalize("NFKD", name.casefold())))
