"""--isolate: each run of a drill gets a fresh copy of the working directory.

The user's files are only read, once, to make a template. Nothing in a copy is a link to them.

    /tmp/tapdeck-drill-x/
      template/shop/   made by template.py; no command runs here
      1/shop/          made from the template by mirror.py
      2/shop/          one more for each run that takes place at the same time

Two things keep that cheap. A copy is used again, and only what the last run changed is put back.
And the files of installed packages are hard links to the template's, so `node_modules` is copied
once for the whole drill. Adding, replacing or deleting such a file affects just one copy. Writing
into it affects them all: copies.py then stops sharing, and the runs that may have seen it are
repeated.

A copy must not lead back to the original. template.py redirects symbolic links and git's files,
and paths.py does so for the command and its environment.
"""
