# spamd-milter. Every key has a default, shown in the lines that are commented out.
# `systemctl reload spamd-milter` applies a change; a mistake is logged and the old config stays.
# A change to state_dir or the socket needs a restart.
# All keys are described in docs/reference/config.md.

# Holds the models, the quarantine and the database.
state_dir: /var/lib/spamd-milter

# For several hosts as one site, as postgresql://USER@HOST/NAME: see docs/how-to/hosts.md. The default is SQLite.
# database: null

# How sure the filter must be before it acts, as the probability of spam:
#               tag      quarantine   reject
#   cautious    0.999    never        never
#   average     0.9      0.999        never
#   aggressive  0.5      0.9          0.999
profile: average

# Any cell of that table can be changed alone. Give λ, the number of passed spams that one lost real
# message is worth to you: the action is taken above λ/(1+λ).
profiles:
  average:
    # tag: 9
    # quarantine: 999
    # reject: never

policy:
  # Set this to `tag` to deliver everything, whatever the profile.
  # harshest_action: reject

  # Rules, as {disk-images: {action: reject, attachment: '*.iso'}}. `spamdctl rule add` keeps more of them.
  # They go as far as harshest_action, unless they are given a limit of their own.
  # rules: {}
  # harshest_rule_action: null

  # Spam is only tagged until the model has been tested on this much real mail, and again once its newest
  # label is this old.
  # min_tested_ham: 1000
  # stale_after_days: 30

  # Senders, as [ann@example.org, example.net, '*.top']. `spamdctl allow` and `block` keep more of them.
  # An allowed sender reaches the inbox, unless the message shows signs of forgery.
  # allow: []
  # block: []
  # Set this so that no user's list, profile or release undoes the site's block.
  # site_block_binds: false

  # A profile and lists for one recipient or domain, as {sales@example.org: {profile: cautious}}.
  # recipients: {}

  # Recipients for whom all mail is spam, and those who get all their mail, such as postmaster@example.org.
  # spam_traps: []
  # never_filter: []

milter:
  # unix:PATH, inet:PORT@HOST or inet:HOST:PORT. Debian's Postfix is chrooted and needs a path
  # under /var/spool/postfix; `spamdctl setup` finds the right one.
  socket: unix:/run/spamd-milter/milter.sock
  # socket_group: null

  # Run beside another filter: take no action, and write only X-Spamd-Milter-* headers.
  # shadow: false

  # Put this, such as '[SPAM]', before the Subject of tagged mail. It breaks DKIM signatures.
  # subject_tag: null

  # Besides loopback, networks whose mail to outside recipients passes unfiltered.
  # trusted_networks: []

spamc:
  # For Exim and spamc, as HOST:PORT or unix:PATH: see docs/how-to/exim.md. A change needs a restart.
  # listen: null

outgoing:
  # What is done about a login that sends spam: freeze, alert or none. See docs/how-to/incidents.md.
  # action: freeze

  # Logins, such as a newsletter's, that raise no alert and are frozen only by hand.
  # exempt: []

dns:
  # SPF, DKIM, ARC, DMARC and the sending host are checked. With false, no look-up is ever made.
  # checks: true

  # As [127.0.0.1]; by default, those in /etc/resolv.conf. Most DNS lists refuse public resolvers.
  # resolvers: []

  # Any of spamhaus, spamcop, psbl, mailspike, surbl, uribl and dnswl. Each has terms of use, and learns
  # something of your mail: `spamdctl setup` shows both. For paid zones and your own, see docs/how-to/senders.md.
  # lists: []

  # Gateways and backup MX hosts that take mail for you. The host that they took it from is judged.
  # relays: []

quarantine:
  # The MTA's listener for releases, digests and split mail. `spamdctl setup` prints its lines.
  # smtp: 127.0.0.1:9725

  # The Unix group that may review the quarantine over IMAP.
  # group: null

  # At this size, or with less disk space left, spam is tagged and delivered instead.
  # max_megabytes: 2048
  # min_free_megabytes: 512

  # Mail that nobody reviewed is kept until you set a number of days.
  # keep_unreviewed_days: null

  # Each recipient gets a daily list of held mail, and asks its sender (by default, postmaster) for a release.
  # digest_hour: 7
  # digest_from: null

training:
  # What each training run learns from, besides the quarantine and users' corrections.
  # A * stands for the user, as in [/home/*/Maildir], [/home/*/Maildir/.Junk] and [/home/*/Maildir/.Sent].
  # ham: []
  # spam: []
  # sent: []

  # With /, each run looks for the mailboxes of whichever of those three lists is empty.
  # find_mailboxes_under: null

web:
  # Where users reach the page, such as https://mail.example.org/spam. Without it, digests have no link.
  # `spamdctl setup` then starts spamd-web, and prints the lines for your web server.
  # url: null
  # listen: 127.0.0.1:9798

metrics:
  # Where Prometheus finds /metrics; null turns it off.
  listen: 127.0.0.1:9797
