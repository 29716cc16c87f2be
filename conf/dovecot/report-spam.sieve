# Over IMAP: a message was moved or saved into Junk.
require ["vnd.dovecot.pipe", "copy", "imapsieve", "environment", "variables"];

if environment :matches "imap.user" "*" {
  pipe :copy :try "spamd-report" ["spam", "${1}"];
}
