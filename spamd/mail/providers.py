"""Domains where anyone can have a mailbox, send mail or put up a page. Their good name is not the user's."""

from spamd.mail.domains import is_rented, is_top_level, registered_domain

# Free mail, and the mailboxes that come with a home line.
_MAIL_DOMAINS = frozenset(
    """
    126.com 139.com 163.com 189.cn abv.bg aim.com alice.it aliyun.com arcor.de att.net au.com bbox.fr bell.net
    bellsouth.net biglobe.ne.jp bigpond.com bk.ru bluewin.ch bol.com.br btinternet.com centrum.cz centrum.sk
    centurylink.net charter.net citromail.hu comcast.net consultant.com cox.net daum.net disroot.org
    docomo.ne.jp dr.com duck.com earthlink.net email.com email.cz email.it ezweb.ne.jp fastmail.com
    fastmail.fm foxmail.com free.fr freemail.hu freenet.de frontier.com gazeta.pl gmail.com googlemail.com
    hanmail.net hey.com hushmail.com i.ua icloud.com ig.com.br iinet.net.au inbox.com inbox.lv inbox.ru
    interia.pl internet.ru juno.com kakao.com kpnmail.nl laposte.net libero.it list.ru live.be live.ca
    live.cn live.co.uk live.com live.com.au live.de live.fr live.it live.nl live.se lycos.com mac.com
    magenta.de mail.be mail.bg mail.com mail.de mail.ee mail.ru mailbox.org mailfence.com me.com msn.com
    mynet.com nate.com naver.com netzero.net nifty.com o2.pl ocn.ne.jp onet.pl op.pl optonline.net
    optusnet.com.au orange.fr pm.me post.com posteo.de posteo.net proton.me qq.com rambler.ru rediffmail.com
    riseup.net rocketmail.com rogers.com rr.com runbox.com sapo.pt sbcglobal.net seznam.cz sfr.fr shaw.ca
    sina.cn sina.com sky.com skynet.be softbank.ne.jp sohu.com t-online.de talktalk.net telenet.be telus.net
    terra.com.br tim.it tiscali.it tpg.com.au tuta.com tuta.io ukr.net uol.com.br usa.com verizon.net
    virgilio.it virginmedia.com wanadoo.fr web.de windstream.net wp.pl xs4all.nl xtra.co.nz ya.ru yeah.net
    ymail.com ziggo.nl zoho.com zoznam.sk
    """.split()
)
# These have a domain in many countries.
_MAIL_NAMES = frozenset("aol gmx hotmail outlook protonmail tutanota yahoo yandex zohomail".split())
# They send or sign for anyone who signs up.
_SENDING_SERVICES = frozenset(
    """
    1e100.net amazonses.com brevosend.com ccsend.com constantcontact.com createsend.com exacttarget.com
    freshdesk.com gappssmtp.com google.com googlegroups.com groups.io hubspotemail.net klaviyomail.com
    mailchannels.net mailchimpapp.net mailgun.net mailgun.org mailjet.com mandrillapp.com mcdlv.net mcsv.net
    messagingengine.com mtasv.net rsgsv.net sendgrid.info sendgrid.net sendinblue.com
    shopifyemail.com sparkpostmail.com zendesk.com
    """.split()
)
# Anyone can have a subdomain here, with mailboxes and lists.
_TENANTS = "onmicrosoft.com"
# Each customer gets a subdomain. The Public Suffix List names most such hosts, and these are others.
_PAGE_HOSTS = frozenset(
    """
    000webhostapp.com atlassian.net b-cdn.net backblazeb2.com beehiiv.com cafe24.com contabostorage.com
    dweb.link fc2.com glitch.me godaddysites.com jimdofree.com jimdosite.com livejournal.com myfreesites.net
    mystrikingly.com neocities.org odoo.com over-blog.com sharepoint.com site123.me substack.com tistory.com
    tumblr.com ucoz.net webnode.page weebly.com weeblysite.com wordpress.com
    """.split()
)
# All customers' pages, files or forms lie under one host's name.
_SHARED_HOSTS = frozenset(
    """
    firebasestorage.googleapis.com form.jotform.com forms.gle forms.office.com ipfs.io s3.amazonaws.com
    script.google.com sites.google.com storage.cloud.google.com storage.googleapis.com telegra.ph
    """.split()
)
_USUAL_ENDINGS = frozenset(
    "aero app arpa asia bank biz cat com coop dev edu eus gal gov info int mil museum net org post".split()
)
# Countries whose domains are given away or sold abroad for next to nothing.
_CHEAP_COUNTRIES = frozenset("cc cf ga gq ml pw su tk ws".split())


def is_free_mail(domain: str) -> bool:
    """Tell whether anyone can have a mailbox at this registered domain."""
    return domain in _MAIL_DOMAINS or (
        domain.partition(".")[0] in _MAIL_NAMES and not (has_rare_ending(domain) or is_rented(domain))
    )


def is_sending_service(domain: str) -> bool:
    """Tell whether a registered domain sends for customers who write from domains of their own."""
    return domain in _SENDING_SERVICES


def is_shared_provider(domain: str) -> bool:
    """Tell whether unrelated senders share this registered domain, so that it can have no reputation."""
    return domain in _SENDING_SERVICES or domain == _TENANTS or is_free_mail(domain)


def is_free_hosting(host: str) -> bool:
    """Tell whether anyone can have a page or a name like this one without buying a domain."""
    domain = registered_domain(host)
    if domain in _PAGE_HOSTS or domain == _TENANTS:
        return host not in (domain, f"www.{domain}")
    return host in _SHARED_HOSTS or is_rented(domain)


def is_open_to_anyone(domain: str) -> bool:
    """Tell whether mail from this registered domain may come from any of a provider's customers."""
    return is_shared_provider(domain) or domain in _PAGE_HOSTS or is_rented(domain)


def has_rare_ending(domain: str) -> bool:
    """Tell whether the top-level domain is a real one that little real mail uses, such as `.shop`."""
    ending = domain.rpartition(".")[2]
    if len(ending) == 2:
        return ending in _CHEAP_COUNTRIES
    # Endings in other scripts are mostly those of countries.
    return ending not in _USUAL_ENDINGS and not ending.startswith("xn--") and is_top_level(ending)
