# Over IMAP: a message was moved out of Junk.
require ["vnd.dovecot.pipe", "copy", "imapsieve", "environment", "variables"];

# Deleting spam, or moving it to another spam folder, does not make it real mail.
# spamdctl knows many more names of these folders. For the usual ones, this saves starting it.
if environment :matches "imap.mailbox"
    ["*Trash*", "*Deleted*", "*Junk*", "Spam", "*.Spam", "*/Spam", "Bin",
     "*Papierkorb*", "*Gelöscht*", "*Corbeille*", "*supprimés*", "*Papelera*", "*eliminad*", "*Cestino*",
     "*eliminata*", "*Lixeira*", "*Prullenbak*", "*Verwijderd*", "*Papperskorg*", "*Kosz", "*Корзина*"] {
  stop;
}

if environment :matches "imap.mailbox" "*" {
  set "mailbox" "${1}";
}
if environment :matches "imap.user" "*" {
  pipe :copy :try "spamd-report" ["ham", "${1}", "${mailbox}"];
}
