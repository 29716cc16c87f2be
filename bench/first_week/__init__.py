"""A new site's first week, with users as they really are.

A site with the default config gets eight days of replayed mail through the real daemon, and trains each
night. The clock jumps ahead, so that grace periods pass. Tagged mail is filed into Junk. Each evening, those
who use Junk correct every error, and the others move nothing. Nobody looks at the quarantine.

The shipped weights must not have seen the mail that a figure is about, but the week needs all sources at
once. So it runs three times, each with weights that lack one group of sources, and a source's figures come
from the run that lacked it. The weights still know the other groups, which helps us a little.
"""
