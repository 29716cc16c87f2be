"""Reading mail: a bounded MIME walk, HTML to text, and mailboxes."""
